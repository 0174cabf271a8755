"""One-file snippets for `test_group_id_shapes`, which explains their placeholders."""

SHAPES = {
    "annotations": """
        def f(a: Sample, b: "Sample", c: Sample | None, d: typing.Optional["Sample"]):
            return a.MOVES, b.MOVES, c.MOVES, d.MOVES
        def g(a: list[list[Sample]], b: "dict[str, Sample]", c: tuple[Trace, Sample], *d: Sample):
            return a[0][1].MOVES, b["a"].MOVES, c[0].STAYS, c[1].MOVES, d[0].MOVES
        def h(a: Sample | list[Sample], b: typing.Annotated[Sample, 1], c: tuple[Sample, ...]):
            a.MOVES, a[0].MOVES, b.MOVES, c[3].MOVES
            d: Sample
            for d in load():
                d.MOVES = 1
    """,
    "type aliases": """
        Group = list[Sample]
        Either = typing.Union[Sample, None]
        T = typing.TypeVar("T")
        def f(a: Group, b: Either, c: T, d: typing.Any):
            print(a[0].MOVES, b.MOVES)
            print(c.ASKED)
            print(d.ASKED)
    """,
    "constructors": """
        Alias = Sample
        def f(s: Sample):
            Sample(MOVES=STAYS), Alias(MOVES=1), type(s)(MOVES=1), s.__class__(MOVES=1)
            functools.partial(Sample, MOVES=1), dataclasses.replace(s, MOVES=2)
            Sample(**{"MOVES": 1}), Sample(**dict(MOVES=1)), Sample(metadata={"STAYS": 1})
            Sample.from_dict({"MOVES": 1, "metadata": {"STAYS": 2}})
            Sample.from_dict(dict(MOVES=1))
            Trace(STAYS=1), dataclasses.replace(Trace(), STAYS=1), Trace.from_dict({"STAYS": 1})
            dataclasses.replace(mystery, ASKED=1)
    """,
    "copies and choices": """
        def f(s: Sample, flag):
            a = copy.copy(s)
            b = a if flag else copy.deepcopy(s)
            c = None or dataclasses.replace(b)
            if (d := Sample.from_dict(flag)).MOVES:
                return a.MOVES, b.MOVES, c.MOVES, d.MOVES, typing.cast(Sample, flag).MOVES
            e = s if flag else Trace()
            return e.ASKED
    """,
    "iteration": """
        async def f(xs: list[Sample], traces: list[Trace], groups: dict[int, list[Sample]]):
            for i, (x, t) in enumerate(zip(xs, traces)):
                x.MOVES = t.STAYS
            first, *rest = sorted(xs, key=lambda x: x.MOVES)
            first.MOVES, rest[-1].MOVES, next(iter(xs[1:])).MOVES, (xs + xs).pop().MOVES
            [y.MOVES for key, group in groups.items() for y in group]
            [y.MOVES for y in itertools.chain.from_iterable(groups.values())]
            [y.MOVES for y in sum(groups.values(), [])], max(xs, key=operator.attrgetter("MOVES"))
            traces.sort(key=lambda x: x.STAYS), min(traces, key=operator.attrgetter("STAYS"))
            [y.MOVES for y in await asyncio.gather(*[copy.copy(x) for x in xs])]
    """,
    "containers filled later": """
        def f(s: Sample):
            out, by_key, table, mixed = [], defaultdict(list), {}, [s]
            out.append(s)
            by_key[1].append(s)
            table.setdefault(1, []).extend(out)
            mixed.append(Trace())
            out[0].MOVES, by_key[2][0].MOVES, table[1][0].MOVES
            mixed[0].ASKED
    """,
    "a record's entries differ": """
        def f(s: Sample, unknown):
            record = {"first": s}
            unknown(record)
            return record["second"].ASKED
    """,
    "a name is used again": """
        def f(xs: list[Sample], traces: list[Trace], flag):
            for x in xs:
                x.MOVES = 1
            for x in traces:
                x.STAYS = 1
            y = Sample()
            y.MOVES = 1
            y = Trace()
            y.STAYS = 1
            if flag:
                y = Sample()
                y.MOVES = 1
            y.ASKED = 1
    """,
    "a loop brings a later value round": """
        def f(s: Sample):
            x = y = s
            while more():
                x.ASKED = 1
                y.MOVES = 1
                x, y = Trace(), copy.copy(y)
            node = s
            while node.ASKED:
                node = node.parent
            pair = (s, Trace())
            while pair[0].ASKED:
                pair = (pair[1], pair[0])
            z = Trace()
            for _ in rounds:
                for _ in turns:
                    z.ASKED = 1
                    z = copy.copy(z)
                z = s
            assert isinstance(w := load(), Sample)
            for _ in rounds:
                w.ASKED = 1
                w = load()
            nest = [s]
            while nest[0].MOVES:
                nest = list(nest) + nest
    """,
    "exceptions and closures": """
        def f(s: Sample):
            x = s
            try:
                x = Trace()
                work()
            except ValueError:
                x.ASKED = 1
            y = s
            def inner():
                return y.ASKED, s.MOVES
            y = Trace()
    """,
    "isinstance": """
        def f(x, y, z, w, sample):
            if isinstance(x, Sample) and x.MOVES:
                x.MOVES = 1
            elif isinstance(x, Trace):
                x.STAYS = 1
            else:
                x.ASKED = 1
            x.STAYS if not isinstance(x, Sample) else x.MOVES
            [e.MOVES for e in y if isinstance(e, Sample)]
            if isinstance(w[0], Sample):
                [e.MOVES for e in w]
            if isinstance(sample, Trace):
                sample.STAYS = 1
            if not isinstance(z, Sample):
                return
            z.MOVES = 1
            z = z.next
            z.ASKED = 1
        def g(x: Sample | Trace, y, z):
            assert isinstance(y, Sample) and all(isinstance(e, Sample) for e in z)
            if isinstance(y, Sample) or flag:
                return y.MOVES, z[0].MOVES, x.MOVES if isinstance(x, Sample) else x.STAYS
    """,
    "match": """
        def f(x):
            match x:
                case Sample(index=1, MOVES=STAYS):
                    return x.MOVES
                case Trace(STAYS=1) as t:
                    return t.STAYS
    """,
    "functions of the project": """
        def make() -> Sample: ...
        def guessed():
            return [Sample()]
        def produce():
            yield Sample()
        def helper(item, other):
            return item.MOVES, other.STAYS
        def shared(item):
            return item.ASKED
        def forever(x):
            return forever(x)
        make().MOVES, guessed()[0].MOVES, [x.MOVES for x in produce()]
        helper(make(), other=Trace()), shared(make()), shared(Trace())
        forever(1).ASKED
    """,
    "attributes of the project's classes": """
        class Base:
            def __init__(self, seed: Sample, sample: Trace):
                self.seed, self.done = seed, []
                self.sample = sample
                self.STAYS = 0
            def keep(self, s: Sample):
                self.done.append(s)
            @property
            def last(self):
                return self.done[-1]
        class Worker(Base):
            pending: list[Sample]
            def step(self):
                return self.seed.MOVES, self.last.MOVES, self.pending[0].MOVES, self.STAYS
        def f(w: Worker):
            return w.sample.STAYS, w.STAYS, w.seed.MOVES
    """,
    "subclasses": """
        class Turn(Sample):
            MOVES: int = 0
            def copy_id(self, other: "Turn"):
                self.MOVES = other.MOVES
            @classmethod
            def first(cls):
                return cls(MOVES=0)
        class Deeper(Turn):
            def __init__(self, STAYS):
                super().__init__(MOVES=STAYS)
        class TagMixin:
            def tag(self):
                return self.ASKED
        Turn(MOVES=1), Deeper(STAYS=1).MOVES, Turn.MOVES, Trace.STAYS
    """,
    "a subclass that has the new name for something else": """
        class Turn(Sample):
            ASKED: int = 0
            OTHER: str = ""
    """,
    "the names sample and samples": """
        def f(sample, samples, batch, base_sample):
            sample.MOVES, samples[0].MOVES, samples[0][0].MOVES
            batch.sample.MOVES, [x.MOVES for x in batch.samples], batch["samples"][0].MOVES
            base_sample.ASKED
            first, second = samples
            first.MOVES = 1
            for key, value in samples:
                value.ASKED = 1
        def g(sample: Trace, samples: list[Trace]):
            return sample.STAYS, samples[0].STAYS
        def h(traces: list[Trace]):
            samples = [t for t in traces]
            for sample in samples:
                sample.STAYS = 1
        def only_for_traces(sample):
            return sample.STAYS
        only_for_traces(Trace())
        def reads_as_a_trace(sample, item):
            item.trace_id, item.STAYS
            return sample.trace_id, sample.ASKED
    """,
    "another class that travels under the name sample": """
        @ray.remote
        class Monitor:
            def record(self, sample):
                return sample.ASKED
            def score(self, sample):
                return sample.MOVES, sample.reward
        def f(monitor):
            monitor.record.remote(Trace())
    """,
    "another class's attribute, in one of two loops": """
        def f(samples):
            for sample in samples:
                print(sample.ASKED, sample.trace_id)
            for sample in samples:
                print(sample.trace_id)
    """,
    "named tuples": """
        import collections
        Point = collections.namedtuple("Point", "STAYS reward")
        class Typed(typing.NamedTuple):
            STAYS: int
        def f(rows):
            sample = Point(STAYS=1, reward=2)
            samples = [Typed._make(row) for row in rows]
            return sample.STAYS, samples[0].STAYS
    """,
    "another library's classes": """
        import evals
        from evals.data import Sample as Row
        def f(sample: evals.Record, row: Row):
            sample.STAYS = 1
            row.ASKED = 1
        def g():
            sample = evals.Record(STAYS=1)
            return sample.STAYS
        def heir(item: evals.AgentSample):
            item.ASKED = 1
        def unannotated(sample):
            return sample.ASKED
        unannotated(Row())
    """,
    "hooks": """
        async def generate(args, item, sampling_params):
            item.MOVES = args.STAYS + args.start_STAYS
        def choose(args, rollout_id, buffer, num_samples):
            return [g for g in buffer if g[0].MOVES]
        async def custom_rm(args, item, **kwargs):
            return item.MOVES
        def lookalike(args, item, sampling_params):
            return item.ASKED
        lookalike(None, Trace(), {})
        def serve(args, request, data_source):
            return request.ASKED
        def rollout(args, STAYS, data_source):
            for group in data_source.get_samples(4):
                group[0].MOVES = STAYS
    """,
    "slime's own functions": """
        from slime.rollout.sglang_rollout import generate_and_rm
        async def f(args, x):
            done = await generate_and_rm(args, x, {})
            return done.MOVES
    """,
    "strings": """
        NAME = "ASKED"
        def f(s: Sample, t: Trace, monkeypatch):
            getattr(s, "MOVES", None), setattr(s, 'MOVES', 1), hasattr(s, "MOVES")
            object.__setattr__(s, "MOVES", 1), monkeypatch.setattr(s, "MOVES", 1)
            getattr(t, "STAYS"), getattr(s, NAME), f"STAYS={s.MOVES} é {t.STAYS}"
            for name in ("index", "ASKED"):
                getattr(s, name)
            for name in ("index", "STAYS"):
                getattr(t, name)
            ["ASKED", "loss_mask"]
            "{x.ASKED}".format(x=s)
            read_field(s, "ASKED")
            getattr(mystery, "ASKED", None)
            [f for f in dataclasses.fields(s) if f.name != "ASKED"]
    """,
    "the step counter": """
        def f(args, s: Sample, STAYS, manager: Trace):
            '''Sample.STAYS is in a docstring.'''
            path = args.path.format(STAYS=STAYS) + "{STAYS}.pt"  # sample.STAYS
            s.metadata["STAYS"] = s.metadata.get("STAYS", STAYS)
            save({"STAYS": STAYS, "samples": [s.to_dict()]}, dict(STAYS=STAYS))
            manager.train(STAYS=STAYS), save_samples([s], STAYS=STAYS), load(path)["STAYS"]
            log({"STAYS": s.MOVES})
    """,
    "dicts of a Sample's fields": """
        def f(s: Sample, dump):
            s.to_dict()["ASKED"]
            vars(s).get("ASKED")
            "ASKED" in s.__dict__
            fields = {"ASKED": 1}
            Sample(**fields)
            row = load()
            row["ASKED"] = 1
            Sample.from_dict(row)
        def g(dump, samples: list[dict]):
            samples[0].get("ASKED")
            [each["ASKED"] for each in samples]
            for entry in dump["samples"]:
                entry["ASKED"]
            return {"STAYS": 1, "samples": [{"ASKED": 2}]}
    """,
    "factories": """
        def build(**extra):
            return Sample(**extra)
        def explicit(STAYS=None, **extra):
            return Sample(MOVES=STAYS, **extra)
        def log(**extra):
            print(extra)
        build(ASKED=1)
        helpers.make_sample(ASKED=1)
        explicit(STAYS=1), log(STAYS=1)
    """,
    "standard-library plumbing": """
        async def f(xs: list[Sample], by_id: dict[int, Sample], a: Sample, make: type[Sample]):
            max(a, xs[0]).MOVES, next(filter(None, xs)).MOVES, make(MOVES=1)
            [y.MOVES for _, run in itertools.groupby(xs, len) for y in run]
            [y.MOVES for y in itertools.chain(xs, [a])], dict(by_id)[0].MOVES
            [y.MOVES for y in await asyncio.gather(a, a)], by_id.get(0).MOVES
            list(map(lambda y: y.MOVES, xs)), list(map(lambda y: y.STAYS, [Trace()]))
            ys = []
            ys += xs
            ys[0].MOVES
    """,
    "fixtures": """
        @pytest.fixture
        def row():
            yield Sample()
        @pytest.fixture
        def sample():
            return Trace()
        def test_it(row, sample, other):
            row.MOVES, sample.STAYS
            other.ASKED
    """,
    "bindings that are not assignments": """
        class Lease:
            STAYS: int
        def f(thing):
            match thing:
                case Sample() as found:
                    found.MOVES
            with Lease() as sample:
                sample.STAYS
        def g():
            try:
                pass
            except KeyError as sample:
                sample.STAYS
    """,
    "stand-ins": """
        class FakeSample:
            ASKED = None
        def production(sample):
            return sample.MOVES
        def test_it():
            sample = SimpleNamespace(ASKED=1)
            args = SimpleNamespace(STAYS=1)
            production(sample), production(FakeSample()), args.STAYS
    """,
    "both spellings": """
        def a(s: Sample):
            return getattr(s, "OTHER", None) or getattr(s, "STAYS", None)
        def b(s: Sample, n):
            if hasattr(s, "OTHER"):
                s.OTHER = n
            else:
                s.STAYS = n
        def c(s: Sample, n):
            if hasattr(s, "STAYS"):
                s.STAYS = n
                return
            s.OTHER = n + 0
        def d(s: Sample, n):
            s.OTHER = n
            s.STAYS = n
        def e(n):
            try:
                return Sample(OTHER=n)
            except TypeError:
                return Sample(STAYS=n)
        def f(s: Sample, n):
            for name in ("OTHER", "STAYS"):
                setattr(s, name, n)
            setattr(s, "OTHER" if n else "STAYS", n)
        def g(s: Sample):
            if "OTHER" not in Sample.__dataclass_fields__:
                s.STAYS = 1
    """,
    "half migrated": """
        def f(a: Sample, b: Sample):
            a.OTHER = b.MOVES
        def g(s: Sample):
            s.OTHER = s.group_index
            s.ASKED = s.index
    """,
    "both names, where neither stands in for the other": """
        def key(s: Sample):
            return s.OTHER, s.ASKED
        def mirror(s: Sample):
            s.OTHER = s.ASKED
        def read_first(s: Sample):
            unit = s.ASKED
            return unit, getattr(s, "OTHER", None)
        def stamp(s: Sample, n):
            s.metadata["prompt"] = getattr(s, "OTHER", None)
            s.ASKED = n
        def fall_back(s: Sample):
            unit = getattr(s, "OTHER", None)
            if unit is None:
                unit = s.STAYS
            return s.OTHER or s.STAYS
        def try_the_old_first(s: Sample, unit=None):
            if getattr(s, "STAYS", None) is not None:
                unit = s.STAYS
            return unit or getattr(s, "OTHER", None)
    """,
    "an annotation with one list too many": """
        def flat(groups: list[list[Sample]]):
            return [s.ASKED for s in groups]
        def split(s: Sample) -> list[Sample]: ...
        def f(s: Sample):
            parts = split(s)
            if not isinstance(parts, list):
                parts.ASKED = 1
    """,
    "a frame or a batch that is called samples": """
        import pandas
        def f(path):
            samples = pandas.read_json(path)
            return samples.ASKED.max()
        def g(samples):
            return samples[0].MOVES
    """,
    "a draw from a seeded generator": """
        import random
        def f(traces: list[Trace], xs: list[Sample]):
            rng = random.Random(0)
            sample, samples = rng.choice(traces), rng.sample(traces, 2)
            return sample.STAYS, samples[0].STAYS, rng.choice(xs).MOVES
    """,
    "odd layout": """
        def f(s: Sample):
            é = "é"; (s
                .
                MOVES) += 1
            del s.MOVES
            getattr(s, r'''MOVES''')
    """,
}
