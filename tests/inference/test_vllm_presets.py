"""Reading a preset, and turning it into vLLM's command."""

import json
import re
import shlex
from importlib import metadata
from pathlib import Path

import pytest

from draftline.fleet import traits
from draftline_inference.core.errors import InferenceError
from draftline_inference.vllm import plan, preset
from draftline_inference.vllm_plugin import draftline_vllm
from tests.support import checkpoint_configs as configs

NAMES = ["deepseek-v4.1-flash", "qwen3.5-4b", "qwen3.8-27b", "qwen3.8-27b-fp8", "qwen3.8-27b-nvfp4", "smollm2-135m"]
OTHERS = {
    "all-minilm-l6-v2": {"kind": "embedding", "dimensions": 384},
    "bge-reranker-v2-m3": {"kind": "rerank"},
    "ms-marco-minilm-l6-v2": {"kind": "rerank"},
    "qwen3-embedding-0.6b": {"kind": "embedding", "dimensions": 1024},
    "smolvlm-256m": {"image_tokens": 1128},
}
SAMPLE = (preset.SHIPPED / "qwen3.8-27b.toml").read_text()


def launch_of(arguments="", name="qwen3.8-27b", **options):
    chosen = preset.load(preset.find(name))
    return plan.make(chosen, name="m", host="127.0.0.1", port=8001, arguments=shlex.split(arguments), **options).launch


def value_of(launch, flag):
    assert launch.command.count(flag) == 1
    return launch.command[launch.command.index(flag) + 1]


def speculation_of(launch):
    return json.loads(value_of(launch, "--speculative-config"))


def drafter_in(folder, block_size):
    return str(configs.write(folder, configs.drafter_for(configs.qwen(), block_size=block_size)))


def test_the_shipped_presets_describe_themselves_in_terms_that_a_pool_takes():
    assert list(preset.files()) == sorted([*NAMES, *OTHERS])
    for name in NAMES:
        told = launch_of(name=name).traits
        traits.validate_defaults(told["default_parameters"])
        traits.validate_efforts(told["reasoning_efforts"])
        assert told["drafter"] and told["quantization"]
        assert bool(told["thinking_switch"]) == (name != "smollm2-135m")
        assert told.get("image_tokens", 0) == (4098 if name.startswith("qwen") else 0)
    for name, stated in OTHERS.items():
        assert stated.items() <= launch_of(name=name).traits.items()


def test_a_model_that_generates_nothing_gets_no_option_for_generation_and_takes_no_drafter():
    launch = launch_of(name="all-minilm-l6-v2")
    assert value_of(launch, "--runner") == "pooling" and "--enable-prefix-caching" not in launch.command
    with pytest.raises(InferenceError, match="A drafter is for a model that generates"):
        launch_of(name="all-minilm-l6-v2", drafter="shipped")


@pytest.mark.parametrize("arguments", ["--language-model-only", "--limit-mm-per-prompt.image 0"])
def test_the_pool_is_told_when_an_admin_switches_sight_off(arguments):
    assert launch_of(arguments).traits["image_tokens"] == 0


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("context_length", "context_lenght", "context_lenght is not a setting. Did you mean context_length?"),
        ("[sampling]", "[samplng]", "Did you mean sampling?"),
        ("draft_tokens", "draft-tokens", "speculation.draft-tokens is not a setting. Did you mean draft_tokens?"),
        ("top_k = 20", "gpus = 1", "gpus is under [sampling]. Move it above"),
        ("top_p = 0.95", "top_p = 95", "<= 1.0 - at `sampling.top_p`"),
        ("temperature = 1.0", "temperature = nan", "sampling.temperature"),
        ("gpus = 1", 'gpus = "one"', "Expected `int`, got `str` - at `gpus`"),
        ("gpus = 1", "gpus = 2", "gpus is 2, but [parallelism] uses 1"),
        ("gpus = 1", 'kind = "rerank"', "image_tokens is for the kind generation"),
        ("gpus = 1", "dimensions = 8", "dimensions is for the kind embedding"),
        ("gpus = 1", "gpus 1", "line 4"),
        ('model = "Qwen/Qwen3.8-27B"', "", "missing required field `model`"),
        ("gpus = 1", 'chat_template = "absent.jinja"', "absent.jinja is not a file"),
        ("draft_tokens = 7", 'method = "mtp"', "mtp needs speculation.draft_tokens"),
        ("[[9, 5], [17, 3]]", "[[17, 3], [9, 5]]", "under_load is out of order"),
    ],
)
def test_a_preset_with_a_typo_is_refused_with_the_cause(tmp_path, right, wrong, cause):
    (path := tmp_path / "mine.toml").write_text(SAMPLE.replace(right, wrong))
    with pytest.raises(InferenceError, match=f"mine.toml.*{re.escape(cause)}"):
        preset.load(path)


def test_an_admins_folder_adds_presets_and_replaces_shipped_ones(tmp_path, monkeypatch):
    (tmp_path / "Mine.toml").write_text(SAMPLE.replace("= 24", "= 5"), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "qwen3.5-4b.toml").write_text('model = "/weights"')
    monkeypatch.setenv("DRAFTLINE_PRESETS_DIR", str(tmp_path))
    assert launch_of(name="mine").max_concurrency == launch_of(name=str(tmp_path / "Mine.toml")).max_concurrency == 5
    assert launch_of(name="qwen3.5-4b").command[2] == "/weights"
    monkeypatch.setenv("DRAFTLINE_PRESETS_DIR", str(tmp_path / "absent"))
    with pytest.raises(InferenceError, match="not a folder"):
        preset.files()


def test_the_plugin_is_loaded_last_from_a_folder_that_holds_nothing_else(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/theirs")
    monkeypatch.setenv("VLLM_USE_RUST_FRONTEND", "1")
    launch = launch_of("--middleware a.b --logits-processors c:D")
    words = shlex.join(launch.command)
    assert "--middleware a.b --middleware draftline_vllm.middleware.WorkerRoutes" in words
    assert "--logits-processors c:D draftline_vllm.sampling:SeededDraw" in words
    ours, theirs = launch.environment["PYTHONPATH"].split(":")
    assert sorted(each.name for each in Path(ours).glob("[!_]*")) == ["draftline_vllm", "draftline_vllm-0.dist-info"]
    assert theirs == "/theirs"
    [[entry]] = [each.entry_points for each in metadata.distributions(path=[ours])]
    assert (entry.group, entry.module) == ("vllm.general_plugins", "draftline_vllm")
    assert getattr(draftline_vllm, entry.attr) is draftline_vllm.register_copy_drafts
    assert launch.environment["VLLM_USE_RUST_FRONTEND"] == "0"
    assert "--logits-processors" not in launch_of(drafter="none").command


def test_without_the_plugin_vllm_checks_the_key_itself(monkeypatch):
    monkeypatch.setenv("DRAFTLINE_WORKER_API_KEY", "hush")
    monkeypatch.setenv("VLLM_API_KEY", "the host's")
    assert launch_of().environment["VLLM_API_KEY"] == ""
    launch = launch_of(has_plugin=False)
    assert (launch.environment["VLLM_API_KEY"], launch.rereads_keys) == ("hush", False)
    assert not re.search("draftline_vllm|hush", shlex.join(launch.command))


def test_vllm_finds_its_own_programs_reports_nothing_and_takes_every_stop_string(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/vllm").touch(mode=0o755)
    (tmp_path / "link").symlink_to(tmp_path / "bin/vllm")
    monkeypatch.setenv("DRAFTLINE_VLLM", str(tmp_path / "link"))
    monkeypatch.setenv("VLLM_LOGGING_STREAM", "ext://sys.stdout")
    variables = launch_of(name="deepseek-v4.1-flash").environment
    assert variables["PATH"].startswith(f"{tmp_path}/bin:")
    names = ("VLLM_NO_USAGE_STATS", "VLLM_MAX_STOP_STRINGS", "VLLM_ENGINE_READY_TIMEOUT_S", "VLLM_LOGGING_STREAM")
    assert [variables.get(name) for name in names] == ["1", "16", "3600", None]


def test_the_small_preset_drafts_the_shipped_drafters_whole_block():
    launch = launch_of(name="smollm2-135m")
    assert (speculation_of(launch)["num_speculative_tokens"], launch.traits["drafter"]) == (11, "smollm2-135m-dflash2")
    assert Path(value_of(launch, "--chat-template")).is_file()


@pytest.mark.parametrize(("block_size", "by_load"), [(16, [15, 5, 3]), (5, [4, 4, 3])])
def test_without_a_preset_the_draft_length_follows_each_drafters_block(tmp_path, block_size, by_load):
    def planned(drafter):
        return plan.make(preset.Preset(model="target"), name="m", host="", port=1, drafter=drafter)

    drafter = drafter_in(tmp_path / "new", block_size)
    rolled_out = [plan.with_drafter(planned(own), Path(drafter)) for own in (None, drafter_in(tmp_path / "old", 8))]
    for each in (planned(drafter), *rolled_out):
        speculation = speculation_of(each.launch)
        assert speculation["num_speculative_tokens"] == block_size - 1
        assert [tokens for *_, tokens in speculation["num_speculative_tokens_per_batch_size"]] == by_load
        assert "draftline_vllm.sampling:SeededDraw" in each.launch.command


def test_extra_arguments_replace_the_presets_and_the_pool_is_told():
    launch = launch_of("-tp 2 --data_parallel_size=2 --max-num-seqs 10 --no-enable-prefix-caching --seed -1 -O3")
    assert (launch.gpus, launch.max_concurrency) == (4, 20)
    flags = ("--tensor-parallel-size", "--seed", "--optimization-level")
    assert [value_of(launch, flag) for flag in flags] == ["2", "-1", "3"]
    assert "--enable-prefix-caching" not in launch.command


def test_repeated_arguments_add_up_where_they_do_in_vllm():
    launch = launch_of("--middleware a.b --middleware c.d -cc.custom_ops+ x,y -cc.custom_ops+ z -cc.size 2k")
    assert "--middleware a.b --middleware c.d" in shlex.join(launch.command)
    assert json.loads(value_of(launch, "--compilation-config")) == {"custom_ops": ["x", "y", "z"], "size": 2000}


def test_a_change_to_one_speculative_setting_keeps_the_others():
    changed = speculation_of(launch_of("--speculative-config.num_speculative_tokens 4"))
    assert (changed["model"], changed["num_speculative_tokens"]) == ("incoai/Qwen3.8-27B-DFlash2", 4)
    assert changed["num_speculative_tokens_per_batch_size"] == [[1, 8, 4], [9, 16, 4], [17, 17, 3]]


def test_another_method_inherits_nothing(tmp_path):
    mtp = {"method": "mtp", "num_speculative_tokens": 3}
    assert speculation_of(launch_of(f"-sc '{json.dumps(mtp)}'")) == mtp
    switched = launch_of(name="deepseek-v4.1-flash", drafter=drafter_in(tmp_path / "ours", block_size=8))
    assert speculation_of(switched)["method"] == "dflash"
    assert "enable_adaptive_verification" not in speculation_of(switched)
    assert switched.traits["drafter"] == "ours"


def test_the_command_line_beats_a_config_file_which_beats_the_preset(tmp_path):
    (tmp_path / "c.yaml").write_text("max-num-seqs: 3\nmax_model_len: 100\ndisable-log-stats: false")
    launch = launch_of(f"--max-model-len 200 --config {tmp_path}/c.yaml")
    assert (launch.max_concurrency, value_of(launch, "--max-model-len")) == (3, "200")
    assert not [word for word in launch.command if "log-stats" in word or word == "--config"]


@pytest.mark.parametrize(
    "arguments",
    [
        """--speculative-config '{"rejection_sample_method": "fly"}'""",
        """--speculative_config='{"rejection-sample-method": "synthetic"}'""",
        "--speculative-config.rejection_sample_method fly",
        "-sc.rejection-sample-method=fly",
        "--config nested.yaml",
        "--config=dotted.yaml",
    ],
)
def test_lossy_acceptance_is_refused_however_it_is_spelled(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nested.yaml").write_text("speculative-config:\n  rejection_sample_method: fly")
    (tmp_path / "dotted.yaml").write_text("speculative_config.rejection_sample_method: synthetic")
    with pytest.raises(InferenceError, match=r"not exact.*Use standard or block"):
        launch_of(arguments)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--generation-config auto", "defaults that callers cannot see"),
        ("--override-generation-config.top_k 5", "defaults that callers cannot see"),
        ("--speculative-c.rejection_sample_method fly", "in full, as in --speculative-config"),
        ("--spec-model a/b", "--drafter"),
        ("--api-key hush", "Set DRAFTLINE_WORKER_API_KEY"),
        ("--logprobs-mode processed_logprobs", "and not the model's"),
        ("--port 9", "Draftline's own --port"),
        ("-sc {method:mtp}", "is not JSON"),
        ("-sc mtp", "takes one JSON object"),
        ("-tp two", "whole number"),
        ("--config absent.yaml", "Cannot read"),
        ("stray", "belongs to no option"),
    ],
)
def test_an_argument_that_would_break_a_promise_is_refused(arguments, cause):
    with pytest.raises(InferenceError, match=cause):
        launch_of(arguments)


def test_a_launch_states_its_context_where_it_is_a_plain_number():
    lengths = [
        launch_of(arguments).context_length for arguments in ("", "--max-model-len 4096", "--max-model-len auto")
    ]
    assert lengths == [262144, 4096, None]
