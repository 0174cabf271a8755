"""Snippets for `test_group_id_shapes` in which the name is written far from its Sample."""

SHAPES = {
    "a string that travels": """
        class Names:
            UNIT = "ASKED"
            STEP = "STAYS"
        KEY = "ASKED"
        COLUMN = "ASKED"
        STEP = "STAYS"
        def by_default(xs: list[Sample], key="ASKED"):
            return [getattr(x, key, None) for x in xs]
        def by_keyword(x: Sample, *, key="ASKED"):
            return operator.attrgetter(key)(x)
        def of_a_trace(t: Trace, key="STAYS"):
            return getattr(t, key)
        def f(s: Sample, t: Trace):
            getattr(s, Names.UNIT), Sample(**{KEY: 1}), s.to_dict()[COLUMN]
            getattr(t, Names.STEP), s.metadata[STEP], log({STEP: 1})
        def either(s: Sample):
            names = ("OTHER", "STAYS")
            return [getattr(s, name, None) for name in names]
    """,
    "a string that is a setting's default": """
        KEY = os.getenv("GROUP_BY", "ASKED")
        def f(s: Sample, t: Trace, config):
            getattr(s, KEY, None), getattr(s, config.get("key", "ASKED"), None)
            getattr(t, config.get("key", "STAYS")), getattr(s, config.get("STAYS", "index"))
    """,
    "a string that becomes a comprehension's key": """
        def f(row):
            Sample(**{key: row[key] for key in ("index", "ASKED")})
            Trace(**{key: row[key] for key in ("trace_id", "STAYS")})
    """,
    "a string that is one of many arguments": """
        def carry(source, target: Sample, *names):
            for name in names:
                setattr(target, name, getattr(source, name))
        def show(trace: Trace, *names):
            return [getattr(trace, name) for name in names]
        class Reader:
            def read(self, label, name, s: Sample):
                return getattr(s, name)
        def f(s: Sample, t: Trace):
            carry(s, s, "index", "ASKED")
            show(t, "trace_id", "STAYS")
            Reader.read(Reader(), "unit", "ASKED", s)
            Reader.read(Reader(), "STAYS", "index", s)
    """,
    "a dict that travels": """
        def fields(i):
            return {"index": i, "ASKED": i}
        def filled():
            out = {}
            out["ASKED"] = 1
            return out
        def make(**kw):
            return Sample(**kw)
        def outer(**kw):
            return make(**{k: x for k, x in kw.items() if x})
        def tweak(s: Sample, changes):
            for name, value in changes.items():
                setattr(s, name, value)
        def f(s: Sample):
            Sample(**fields(1)), Sample.from_dict(filled())
            common = dict(ASKED=1)
            outer(**{**common, "index": 2})
            rows = []
            rows.append({"ASKED": 1})
            [make(**row) for row in rows]
            tweak(s, {"ASKED": 1})
            vars(s).update({"ASKED": 1})
            helpers.make_sample(**{"ASKED": 1})
    """,
    "a dict of the step that travels beside a Sample": """
        def pair():
            return {"STAYS": 1}, {"index": 1}
        def same(x):
            return x
        def explicit(STAYS=None, **extra):
            return Sample(**extra)
        def run_hook(s: Sample, hook, **kwargs) -> Sample:
            hook(s, **kwargs)
            return s
        def f(s: Sample, hook, **kwargs):
            step, fields = pair()
            Sample(**fields, metadata=step)
            same({"STAYS": 1}), Sample(**same({}))
            explicit(**{"STAYS": 1})
            info = {"STAYS": 1}
            nested = {"metadata": info}
            Sample(**nested), Trace(**info), s.metadata.update(info), "{}".format(**info)
            kwargs.setdefault("STAYS", 1)
            run_hook(s, hook, **kwargs)
    """,
    "a keyword that travels": """
        class Env:
            def emit(self, **fields):
                self.out.append(Sample(**fields))
            def log(self, **fields):
                self.out.append(Sample(metadata=fields))
        @ray.remote
        def build(prompt, **fields):
            return Sample(prompt=prompt, **fields)
        def f(pool, env, actor, buffer):
            pool.submit(Sample, ASKED=1)
            with_prompt = functools.partial(Sample, prompt="a")
            with_prompt(ASKED=1)
            functools.partial(dataclasses.replace, ASKED=1)
            env.emit(ASKED=1)
            build.options(num_cpus=1).remote("a", ASKED=1)
            actor.emit.remote(ASKED=1)
            env.log(STAYS=1), actor.train.remote(STAYS=1), pool.submit(Trace, STAYS=1)
            sample = buffer.sample(4, STAYS=1)
    """,
    "a test's parameters": """
        @pytest.fixture()
        def defaults():
            yield {"ASKED": 1}
        @pytest.mark.parametrize("name", ["index", "ASKED"])
        @pytest.mark.parametrize("kw", [{"ASKED": 1}, {}])
        @pytest.mark.parametrize("more, logged", [
            ({"ASKED": 1}, {}),
            ({}, {"STAYS": 1}),
            pytest.param({"ASKED": 1}, {}, id="a"),
            pytest.param({}, {"STAYS": 1}),
        ])
        def test_it(kw, more, logged, name, defaults):
            assert getattr(Sample(**kw, **more, **defaults), name) == log(logged)
    """,
    "a Sample's dict behind a copy or an annotation": """
        def compact(s: Sample):
            return {k: x for k, x in dataclasses.asdict(s).items() if x is not None}
        def merged(s: Sample):
            out = {"step": 1}
            out.update(s.to_dict())
            return out
        def rows(xs: list[Sample]) -> list[dict[str, typing.Any]]:
            return [x.to_dict() for x in xs]
        def f(s: Sample, group, args):
            compact(s).get("ASKED")
            merged(s).get("ASKED")
            [row.get("ASKED") for row in rows([s])]
            [vars(x).get("ASKED") for x in group]
            SimpleNamespace(**s.to_dict()).ASKED
            match s.to_dict():
                case {"ASKED": unit}: ...
                case {"metadata": {"STAYS": step}}: ...
            compact(s)["metadata"]["STAYS"], vars(args)["STAYS"]
    """,
    "Samples that are saved and read back": """
        def save(xs: list[Sample], file):
            file.writelines(json.dumps(x.to_dict()) for x in xs)
        def count(file, path):
            {json.loads(line).get("ASKED") for line in file}
            pandas.read_json(path).groupby("ASKED")
            state = json.load(file)
            return state["STAYS"], state["optimizer"], json.load(file)["meta"]["STAYS"]
        def receive(message, row, event):
            Sample(MOVES=message.get("ASKED"))
            row["response_length"], row["ASKED"]
            event["STAYS"]
    """,
    "Samples that are saved under a key": """
        def save(xs: list[Sample], path, step):
            torch.save({"STAYS": step, "rows": [x.to_dict() for x in xs]}, path)
        def read(path):
            torch.load(path)["STAYS"]
            return [row["ASKED"] for row in torch.load(path)["rows"]]
    """,
    "a dict that is saved, and loaded as a Sample": """
        def save(s: Sample, file, step):
            json.dump({"ASKED": s.MOVES}, file)
            json.dump({"STAYS": step}, file)
            log({"STAYS": s.MOVES})
        def restore(file):
            return Sample.from_dict(json.load(file))
    """,
    "names and templates for a Sample's dict": """
        KEPT = {"index", "ASKED"}
        LOGGED = ["STAYS", "reward"]
        def slim(s: Sample):
            return {k: x for k, x in vars(s).items() if k in KEPT}
        def write(s: Sample, file, step):
            csv.DictWriter(file, ["ASKED"], extrasaction="ignore").writerow(s.to_dict())
            sorted([s.to_dict()], key=operator.itemgetter("ASKED"))
            "{ASKED}.json".format(**vars(s))
            "%(ASKED)s" % vars(s)
            db.execute("insert into t values (:ASKED)", s.to_dict())
            print("STAYS %d", step, s.to_dict(), "{STAYS}.pt".format(STAYS=step))
        def header(file):
            csv.writer(file).writerow(LOGGED)
    """,
    "another class that trades fields with a Sample": """
        class Logged(pydantic.BaseModel):
            ASKED: int = 0
        class Parsed(pydantic.BaseModel):
            ASKED: int = 0
        @dataclasses.dataclass
        class Request:
            ASKED: int = 0
        def f(s: Sample, request: Request, t: Trace):
            Logged(**s.to_dict()), Parsed.model_validate(s.to_dict())
            Sample.from_dict(dataclasses.asdict(request)), Sample(metadata=vars(t))
    """,
    "a data frame of Samples": """
        import pandas as pd
        def f(xs: list[Sample], traces: list[Trace]):
            table = pd.DataFrame([x.to_dict() for x in xs])
            table.groupby("ASKED")
            table[table["reward"] > 0].dropna()[["index", "ASKED"]]
            table.sort_values(by=["ASKED"])
            table.ASKED
            table.query("ASKED > 0")
            pd.concat([table, table])["ASKED"]
            pd.DataFrame(xs)["ASKED"]
            table["metadata"][0]["STAYS"]
            pd.DataFrame(traces).groupby("STAYS")
            pd.DataFrame([{"STAYS": 1, "reward": x.reward} for x in xs]).groupby("STAYS")
    """,
}

ACROSS_FILES = {
    "a parameter that a Sample's fields fill": {
        "log.py": "def log(index, ASKED, **rest):\n    print(index)\n",
        "run.py": (
            "from slime.utils.types import Sample\nfrom log import log\nlog(**vars(Sample()))\n"
        ),
    },
    "constants of another module": {
        "pkg/__init__.py": "from .names import PASSED_ON\n",
        "pkg/names.py": (
            'KEY = "ASKED"\nFIELDS = ("index", "ASKED")\nDOTTED = "ASKED"\nPASSED_ON = "ASKED"\n'
            'STARRED = "ASKED"\nDEFAULTS = {"ASKED": 1}\nSTEP = "STAYS"\n'
        ),
        "pkg/steps.py": 'KEY = "STAYS"\n',
        "a.py": (
            "from slime.utils.types import Sample\n"
            "from pkg import PASSED_ON, names, steps\n"
            "from pkg.names import DEFAULTS, FIELDS, STEP, KEY as NAME\n"
            "def f(s: Sample):\n"
            "    getattr(s, NAME, None), [getattr(s, each) for each in FIELDS]\n"
            "    getattr(s, names.DOTTED), getattr(s, PASSED_ON), Sample(**DEFAULTS)\n"
            "    s.metadata[STEP], s.metadata[steps.KEY]\n"
        ),
        "b.py": "from pkg.names import *\ngetattr(sample, STARRED)\n",
        "broken.py": "from pkg.names import KEY\nif\n",
    },
    "a dict returned by another module": {
        "rows.py": 'def fields():\n    return {"ASKED": 1}\ndef step():\n    return {"STAYS": 1}\n',
        "a.py": (
            "from slime.utils.types import Sample\nimport rows\n"
            "Sample(**rows.fields(), metadata=rows.step())\n"
        ),
    },
    "a setting that names the field": {
        "run.sh": "python a.py --unit-key STAYS --x-axis STAYS\n",
        "config.yaml": "norm_key: STAYS\nlabel_key: index\n",
        "flags.py": 'parser.add_argument("--group-by", default="STAYS")\n',
        "a.py": (
            "from slime.utils.types import Sample\n"
            "class Trace: ...\n"
            "def f(args, config, s: Sample, t: Trace):\n"
            "    getattr(s, args.unit_key, None)  # QUERIED\n"
            "    getattr(s, args.group_by, None)  # QUERIED\n"
            "    key = config['norm_key']\n"
            "    getattr(s, key, None)  # QUERIED\n"
            "    getattr(s, args.label_key), getattr(t, args.x_axis)\n"
        ),
    },
    "a Hydra config": {
        "make.py": (
            "from slime.utils.types import Sample\n"
            "class Manager: ...\n"
            "def build(**kw):\n    return Sample(**kw)\n"
        ),
        "a.yaml": (
            "STAYS: 1\n"
            "a:\n  _target_: slime.utils.types.Sample\n  ASKED: 1\n  metadata:\n    STAYS: 1\n"
            "b: [{_target_: make.build, ASKED: 1}]\n"
            "c: {_target_: make.Manager, STAYS: 1}\n"
            "d: {_target_: [], STAYS: 1}\n"
        ),
    },
    "the project's own pydantic Sample": {
        "a.py": """\
from pydantic import BaseModel, field_serializer, field_validator, model_validator
class Sample(BaseModel):
    MOVES: int = 0
    @field_validator("index", "MOVES")
    def check(cls, value, info):
        return info.data["ASKED"]
    @field_serializer("MOVES")
    def show(self, value): ...
    @model_validator(mode="before")
    def fill(cls, values):
        values.setdefault("ASKED", 0)
class Event(BaseModel):
    STAYS: int
    @field_validator("STAYS")
    def check(cls, value, info):
        return info.data["STAYS"]
def f(s: Sample, e: Event, mystery):
    s.model_copy(update={"MOVES": 3, "metadata": {"STAYS": 1}}), s.copy(update=dict(MOVES=3))
    s.model_dump(exclude={"MOVES"}), s.model_dump_json(include={"MOVES": True})
    s.model_dump(exclude={"metadata": {"STAYS"}}, context={"STAYS": 1})
    Sample.model_validate({"MOVES": 1}), Sample.model_construct(MOVES=1)
    e.model_copy(update={"STAYS": 3}), e.model_dump(exclude={"STAYS"})
    Event.model_validate({"STAYS": 1}), Event.model_construct(STAYS=1)
    mystery.model_copy(update={"ASKED": 3})
    Sample.model_fields["ASKED"]
    "ASKED" in s.model_fields_set
    hidden = {"ASKED"}
    s.model_dump(exclude=hidden)
""",
    },
    "the project's own Sample is a TypedDict": {
        "a.py": (
            "class Sample(TypedDict):\n    MOVES: int\n"
            "def f(item):\n    item['metadata'].keys(), item.metadata['STAYS']\n    item['ASKED']\n"
        ),
    },
    "a profiler's Sample beside the library's": {
        "prof.py": "class Sample:\n    STAYS: int\n    memory: float\nSample(STAYS=1).STAYS\n",
        "a.py": "from slime.utils.types import Sample\nSample(MOVES=1)\n",
    },
    "the project's own attrs Sample": {
        "a.py": """\
import attrs
@attrs.define
class Sample:
    MOVES: int = attrs.field()
    @MOVES.validator
    def check(self, attribute, STAYS): ...
""",
    },
}

# Each is a project of its own: one key with another meaning casts doubt on the rest.
TRAIN_KEY = {
    "read from a file": 'data = json.load(open(path))\ndata["ASKEDs"]',
    "read in a nested record": 'yaml.safe_load(text)["history"][0].get("ASKEDs")',
    "read line by line": 'for batch in [json.loads(x) for x in lines]:\n    batch["ASKEDs"]',
    "read by a helper": 'def read():\n    return torch.load(path)\ndata = read()\ndata["ASKEDs"]',
    "read by a caller": 'def plot(data):\n    data["ASKEDs"]\nplot(json.load(file))',
    "a reply": 'async def f():\n    data = await reply.json()\n    return data["ASKEDs"]',
    "posted": 'requests.post(url, json={"ASKEDs": ids})',
    "posted from Samples": 'client.put(url, json={"ASKEDs": [s.MOVES for s in samples]})',
    "served": '@app.get("/runs")\ndef runs():\n    return dict(ASKEDs=ids)',
    "written": 'data = {}\ndata["ASKEDs"] = ids\njson.dump({"history": [data]}, file)',
    "steps": 'x = {"ASKEDs": [h.step for h in history]}',
    "a range of steps": 'data["ASKEDs"] = list(range(args.num_rollout))',
    "steps, with their readers": (
        'def show(batch):\n    batch["ASKEDs"]\ndata = {"ASKEDs": []}\n'
        'data["ASKEDs"].append(step)\nshow(data)'
    ),
    "slime's step counter": 'def log(rollout_id):\n    history["ASKEDs"].append(rollout_id)',
    "a Sample's field, by way of a local": (
        'def f(s: Sample, out):\n    rollout_id = s.MOVES\n    out["MOVESs"].append(rollout_id)'
    ),
    "read as other data": (
        'def stats(xs: list[Sample]):\n    return {"MOVESs": [x.MOVES for x in xs]}\n'
        'metrics = stats([])\nmetrics.get("ASKEDs")'
    ),
    "a part of the train data": 'meta = {k: batch[k] for k in batch}\nmeta.get("ASKEDs")',
    "written as train data": 'meta = {"tokens": 1, "MOVESs": []}\nmeta["ASKEDs"]',
    "other data throughout": 'meta = {"tokens": 1}\nmeta["STAYSs"] = 1\nmeta.get("STAYSs")',
    "an attribute's name": (
        'class Seen:\n    STAYSs: list\ndef load(state):\n    state["ASKEDs"]\nload(vars(Seen()))'
    ),
    "a dataclass that becomes the train data": (
        "class Batch:\n    tokens: list\n    ASKEDs: list\n"
        "def convert():\n    return dataclasses.asdict(Batch([], []))"
    ),
    "a dataclass that stays one": "class Batch:\n    tokens: list\n    STAYSs: list\nBatch([], [])",
    "a parameter that the library's dict fills": (
        "def loss(tokens, ASKEDs=None, **rest): ...\ndef plot(STAYSs, **style): ...\n"
        "def hook(args, batch):\n    loss(**split(batch)), plot([1], **style)\n"
        "    plot(STAYSs=[], **batch)"
    ),
    "a parameter that is given by position": (
        "def plan(tokens, STAYSs, **rest): ...\nplan([], [], **options)"
    ),
    "a keyword that is read as a key": 'def f(**kw):\n    kw.get("MOVESs")\nf(ASKEDs=[])',
    "a key that is read as an attribute": (
        "SimpleNamespace(**batch).ASKEDs\nSimpleNamespace(STAYSs=[]).STAYSs"
    ),
    "another class": 'def f(ts: list[Trace]):\n    return {"ASKEDs": [t.STAYS for t in ts]}',
    "train data that is saved": 'data = {"tokens": [], "MOVESs": ids}\ntorch.save(data, path)',
    "train data that is loaded": 'data = torch.load(path)\ndata["loss_masks"], data["MOVESs"]',
    "train data from Ray": 'data = ray.get(ref)\nqueue.put(data)\njson.dumps(data["MOVESs"])',
    "a test's train data": '@mock.patch("a.b")\ndef batch(b):\n    return {"MOVESs": ids}',
}
