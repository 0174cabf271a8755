"""A user's own model class, which the collector's process has to import by name."""

from rsl_rl.models import MLPModel


class Narrow(MLPModel):
    def __init__(self, *args, width, **options):
        super().__init__(*args, **{**options, "hidden_dims": [width]})
