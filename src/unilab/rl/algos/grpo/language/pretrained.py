"""Load a model and its tokenizer by name or from a folder, and write a folder that loads alike."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unilab.rl.contracts.errors import SettingError, UnilabError
from unilab.rl.runtime.checkpoint import CheckpointError

try:
    import transformers
except ModuleNotFoundError as error:
    raise SettingError(
        "This needs transformers, which is the extra unilab[llm]: run "
        '`pip install ".[llm]"` in your clone of unilab'
    ) from error


class ModelError(UnilabError, ValueError):
    """A name or folder that gives no language model to train."""


@dataclass(frozen=True)
class Pretrained:
    """Call it for the model. Code that comes with a model is never run."""

    name: str
    float32: bool = False

    def __call__(self) -> Any:
        config = self.config()
        if getattr(config, "quantization_config", None):
            raise ModelError(f"{self.name} is quantized: train the model that it was made from")
        if kernel := next(_hub_kernels(config), None):
            raise ModelError(
                f"{self.name} asks for the kernel {kernel}, which is code to download and run: "
                "remove that setting from its config.json"
            )
        model, report = self._load(
            "AutoModelForCausalLM",
            dtype="float32" if self.float32 else "auto",
            output_loading_info=True,
        )
        if missing := sorted(report["missing_keys"]):
            raise ModelError(f"{self.name} lacks weights of a language model, such as {missing[0]}")
        return model

    def config(self) -> Any:
        # transformers would pass over the adapter, or with PEFT installed freeze every weight.
        if Path(self.name, transformers.utils.ADAPTER_CONFIG_NAME).exists():
            raise ModelError(
                f"{self.name} holds a PEFT adapter: merge it with merge_and_unload(), and save "
                "that model in a folder of its own"
            )
        return self._load("AutoConfig")

    def context_length(self) -> int | None:
        return context_length(self.config())

    def tokenizer(self) -> Any:
        tokenizer = self._load("AutoTokenizer")
        # Without its files, transformers makes a tokenizer of nothing but special tokens.
        if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
            raise ModelError(f"{self.name} has no tokenizer: save it there with save_pretrained")
        return tokenizer

    def save(self, weights: dict[str, Any], folder: Path) -> None:
        """In float32, as rounding would undo much of a short run. The folder is whole or absent."""
        model = Pretrained(self.name, float32=True)()
        model.load_state_dict(weights)
        # save_pretrained refuses generation settings that from_pretrained accepts, such as a
        # temperature without do_sample, so they are written apart.
        generation = model.generation_config
        model.generation_config = transformers.GenerationConfig()
        partial = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.partial")
        try:
            with _no_progress_bars():
                model.save_pretrained(partial)
            generation.to_json_file(partial / transformers.utils.GENERATION_CONFIG_NAME)
            self.tokenizer().save_pretrained(partial)
            partial.rename(folder)
        except Exception as error:  # safetensors has an error of its own for a full disk.
            raise CheckpointError(f"{folder} was not saved: {error}") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _load(self, kind: str, **options: Any) -> Any:
        try:
            with _no_progress_bars():
                loader = getattr(transformers, kind)
                return loader.from_pretrained(self.name, trust_remote_code=False, **options)
        except MemoryError:
            raise
        except Exception as error:  # A damaged file can raise nearly anything.
            cause = str(error).strip().partition("\n")[0]
            if not Path(self.name).is_dir():
                cause = f"it is not a folder. As a name on the Hugging Face Hub: {cause}"
            raise ModelError(f"cannot load the model {self.name}: {cause}") from error


def _hub_kernels(config: Any) -> Iterator[str]:
    """The repositories that a config names for its attention or experts."""
    for name, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            yield from _hub_kernels(value)
        elif "_implementation" in name and "/" in str(value):
            yield str(value)


def context_length(config: Any) -> int | None:
    config = config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        # One longer sequence would switch its whole batch to other frequencies, but not the cache.
        return rope["original_max_position_embeddings"]
    return getattr(config, "max_position_embeddings", None)


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    """But for a download's, which may take long."""
    logging = transformers.utils.logging
    before = logging.set_tqdm_hook(lambda make, args, kw: make(*args, **kw | {"disable": True}))
    try:
        yield
    finally:
        logging.set_tqdm_hook(before)
