"""Our engine beside llama.cpp at its best, through HTTP: greedy, with the prompt's reading, taking turns.

python -m tests.benchmarks.engine.peers PROMPTS...

Run build_llama_cpp, beside this file, first. All of llama.cpp's settings start on each file's prompts, and the slower
ones drop out as it goes. It fails if a target is missed, or if speculation changes one of our answers. A file's name
begins with its kind, which has its own targets: code, edit, math or chat.
"""

import json
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import chain, cycle, islice, pairwise, product
from pathlib import Path
from statistics import median

from tests.benchmarks.engine import bandwidth, common, contenders
from tests.benchmarks.engine.contenders import Setting
from tests.engines.servers import TOOLS

PARTS = ("prompt", "bandwidth", "alone", "eight", "int8")
ATTENTION = ("--flash-attn on", "--flash-attn off")  # its default is not always its best on a CPU
COPIES = "--spec-ngram-simple-size-n {} --spec-ngram-simple-size-m {}".format  # tokens matched, and drafted
SHORT_BLOCKS, LONG_BLOCKS = "--spec-draft-n-max 3", "--spec-draft-n-max 7 --spec-draft-p-min 0.5"
OTHER_BLOCKS = "--spec-draft-n-max 7", "--spec-draft-n-max 11 --spec-draft-p-min 0.5"
COPIES_AND_DRAFTER = f"--spec-type ngram-simple,draft-dflash2 {COPIES(3, 7)} {SHORT_BLOCKS}"
SPECULATION = (
    *(f"--spec-type ngram-simple {COPIES(*sizes)}" for sizes in ((2, 3), (3, 7), (4, 15), (8, 47))),
    *(f"--spec-type ngram-{it} --spec-ngram-{it}-size-n 3 --spec-ngram-{it}-size-m 15" for it in ("map-k", "map-k4v")),
    "--spec-type ngram-cache",
    "--spec-type ngram-mod --spec-ngram-mod-n-match 4 --spec-ngram-mod-n-min 1 --spec-ngram-mod-n-max 15",
    *(f"--spec-type draft-dflash2 {blocks}" for blocks in (SHORT_BLOCKS, LONG_BLOCKS, *OTHER_BLOCKS)),
    COPIES_AND_DRAFTER,
    f"--spec-type ngram-simple,draft-dflash2 {COPIES(6, 31)} {LONG_BLOCKS}",
)
CACHES = ("--no-kv-unified", "--kv-unified")  # only a unified one takes unequal drafts in one pass
SIXTEEN_BITS = ("f16", "bf16")
STAYING = {3: 5, 5: 3, 7: 2}  # after so many turns, how many of a peer's settings go on
LONG_PROMPT_TOKENS = 2000
REPEATS = 3

# By the start of a file's name.
OVER_LLAMA_CPP = {"code": 2, "edit": 2, "math": 1.5, "chat": 1.5}
OVER_PLAIN = {"code": 2.5, "edit": 3}
INT8_OVER_Q8_0, PROMPT_OVER_LLAMA_CPP, EIGHT_OVER_LLAMA_CPP, BANDWIDTH_SHARE = 1.5, 1.2, 1.3, 0.7


def speed(turns):
    return sum(each.tokens for each in turns) / sum(each.seconds for each in turns)


def race(field, batches, max_tokens, staying=STAYING):
    """Each contender's turns. `field` has its servers by setting, and `staying` says when the slower ones leave."""
    turns = {name: {setting: [] for setting in settings} for name, settings in field.items()}
    live = {name: list(settings) for name, settings in field.items()}
    for number, prompts in enumerate(batches, 1):
        for name, setting in common.in_turn([(it, each) for it in live for each in live[it]], number):
            turns[name][setting].append(field[name][setting].turn(prompts, max_tokens))
        for name, own in turns.items():
            live[name] = sorted(live[name], key=lambda each, own=own: -speed(own[each]))[: staying.get(number)]
    for name, own in turns.items():
        for setting, taken in own.items():
            print(f"{speed(taken):7.1f} written a second, in {len(taken)} turns: {name} {setting}", file=sys.stderr)
    return {name: (live[name][0], turns[name][live[name][0]]) for name in field}


class Benchmark:
    def __init__(self, options, folder, stack):
        self.options, self.folder, self.stack, self.problems = options, folder, stack, []
        self.model = common.load(options)
        self.sets = {path.stem: common.encoded(self.model, [path], options.limit) for path in options.prompts}
        self.every = [*chain.from_iterable(zip(*self.sets.values(), strict=False))]
        self.ours = stack.enter_context(contenders.ours(options, folder, "auto"))
        self.plain = self.ours.asked_with(speculation={"mode": "off"})

    @cached_property
    def sixteen_bit_settings(self):
        return self._settings(*SIXTEEN_BITS)

    def _start(self, settings, stack, slots=1):
        return {it: stack.enter_context(contenders.llama_cpp(self.options, self.folder, it, slots)) for it in settings}

    def _heat(self, settings, batches, max_tokens, staying=STAYING):
        """The quickest of these settings, in a race of their own."""
        with ExitStack() as stack:
            servers = self._start(settings, stack, slots=len(batches[0]))
            winner, _ = race({"heat": servers}, batches, max_tokens, staying)["heat"]
        return winner

    def _settings(self, *formats):
        """Plain decoding and each way to speculate, with the weights and attention that suit them."""
        plain, batches = _plain_settings(formats), [[each] for each in self.every[:4]]
        speculative = [
            replace(it, speculation=COPIES_AND_DRAFTER, drafter=drafter) for it in plain for drafter in ("q8_0", "bf16")
        ]
        best_plain, best_speculative = (self._heat(it, batches, 64) for it in (plain, speculative))
        return [best_plain, *(replace(best_speculative, speculation=each) for each in SPECULATION)]

    def _judged(self, name, figure, target):
        if target and figure < target:
            self.problems.append(f"{name}: {figure:.2f} is under {target}")
        return figure

    def prompt(self):
        tokens = [*islice(cycle(chain(*self.every)), LONG_PROMPT_TOKENS)]
        theirs = self._start(_plain_settings(SIXTEEN_BITS), self.stack)
        won = race({"ours": {"": self.ours}, "llama.cpp": theirs}, [[tokens]] * REPEATS, 1, {1: 2, 2: 1})
        speeds = {name: LONG_PROMPT_TOKENS * speed(turns) for name, (_, turns) in won.items()}
        ratio = self._judged("a long prompt", speeds["ours"] / speeds["llama.cpp"], PROMPT_OVER_LLAMA_CPP)
        return {"tokens_a_second": speeds, "llama.cpp": str(won["llama.cpp"][0]), "over_llama.cpp": ratio}

    def alone(self):
        theirs = self._start(self.sixteen_bit_settings, self.stack)
        field = {"ours": {"": self.ours}, "ours plain": {"": self.plain}, "llama.cpp": theirs}
        return {
            name: self._one_set(
                name, field, {"llama.cpp": OVER_LLAMA_CPP[name[:4]], "ours plain": OVER_PLAIN.get(name[:4])}
            )
            for name in self.sets
        }

    def int8(self):
        ours = self.stack.enter_context(contenders.ours(self.options, self.folder, "int8"))
        theirs = self._start(self._settings("q8_0"), self.stack)
        field = {"ours int8": {"": ours}, "ours plain": {"": self.plain}, "llama.cpp Q8_0": theirs}
        return {name: self._one_set(name, field, {"llama.cpp Q8_0": INT8_OVER_Q8_0}) for name in self.sets}

    def _one_set(self, name, field, targets):
        """Judges the first contender in `field`. `targets` has the least speed-up over each other one, by name."""
        first = next(iter(field))
        won = race(field, [[each] for each in self.sets[name] * self.options.runs], self.options.max_tokens)
        speeds, texts = ({it: of(turns) for it, (_, turns) in won.items()} for of in (speed, _texts))
        if "ours" in texts and texts["ours"] != texts["ours plain"]:
            self.problems.append(f"{name}: speculation changed an answer")
        report = {
            "tokens_a_second": speeds,
            "settings": {it: str(setting) for it, (setting, _) in won.items() if setting},
            "same_as_our_plain": {it: sum(map(str.__eq__, own, texts["ours plain"])) for it, own in texts.items()},
            "over": {
                it: self._judged(f"{name}, {first} over {it}", speeds[first] / speeds[it], least)
                for it, least in targets.items()
            },
        }
        print(json.dumps({name: report}), file=sys.stderr, flush=True)
        return report

    def eight(self):
        count = common.MOST_AT_ONCE
        batches = [[*islice(cycle(self.every), at * count, (at + 1) * count)] for at in range(REPEATS)]
        heats = [[replace(each, cache=cache) for each in self.sixteen_bit_settings] for cache in CACHES]
        winners = [self._heat(each, batches[:2], self.options.max_tokens, {1: 3}) for each in heats]
        theirs = self._start([replace(it, attention=each) for it in winners for each in ATTENTION], self.stack, count)
        won = race({"ours": {"": self.ours}, "llama.cpp": theirs}, batches, self.options.max_tokens, {2: 2})
        speeds = {name: speed(turns) for name, (_, turns) in won.items()}
        ratio = self._judged("eight at once", speeds["ours"] / speeds["llama.cpp"], EIGHT_OVER_LLAMA_CPP)
        return {"tokens_a_second": speeds, "llama.cpp": str(won["llama.cpp"][0]), "over_llama.cpp": ratio}

    def bandwidth(self):
        """Plain decoding, as an answer's time less its first token's, beside the quickest read of as many bytes."""
        reader, size = bandwidth.build_reader(self.folder), bandwidth.weight_bytes(self.model.target)
        peaks, speeds = [bandwidth.peak(reader, size, self.options.threads)], []
        for prompt in self.every[: 2 * REPEATS]:
            first, whole = (self.plain.turn([prompt], limit) for limit in (1, self.options.max_tokens))
            speeds.append((whole.tokens - 1) / (whole.seconds - first.seconds))
            peaks.append(bandwidth.peak(reader, size, self.options.threads))
        share = self._judged("the share of bandwidth", size * median(speeds) / max(peaks), BANDWIDTH_SHARE)
        if share > 1:
            self.problems.append("decoding outran the bare read, which therefore did not measure the memory")
        # On a shared host the memory's own speed drifts, so each answer is also set against the reads on either side.
        in_turn = [size * each / max(around) for each, around in zip(speeds, pairwise(peaks), strict=True)]
        figures = {"tokens_a_second": speeds, "peak_gb_a_second": [each / 1e9 for each in peaks]}
        return figures | {"share": share, "share_in_turn": median(in_turn)}


def _plain_settings(formats):
    return [Setting(*each) for each in product(formats, ATTENTION)]


def _texts(turns):
    return [text for each in turns for text in each.texts]


if __name__ == "__main__":
    parser = common.parser(__doc__, runs=1)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--avx2", action="store_true", help="limit both engines to AVX2")
    parser.add_argument("--llama-cpp", type=Path, default=TOOLS / "llama-cpp-source", help="where it was built")
    options = parser.parse_args()
    if any(path.name[:4] not in OVER_LLAMA_CPP for path in options.prompts):
        parser.error(f"Begin each file's name with its kind: {', '.join(OVER_LLAMA_CPP)}.")
    if not (server := contenders.llama_server(options)).exists():
        parser.error(f"Run tests/benchmarks/engine/build_llama_cpp{' avx2' if options.avx2 else ''} first.")
    version = subprocess.run([server, "--version"], capture_output=True, text=True, check=True).stderr
    report = {"llama.cpp": version.splitlines()}
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        benchmark = Benchmark(options, Path(folder), stack)
        for part in options.parts:
            with ExitStack() as benchmark.stack:
                report[part] = getattr(benchmark, part)()
            print(json.dumps({part: report[part]}), file=sys.stderr, flush=True)
    common.finish(options, benchmark.model, report, benchmark.problems)
