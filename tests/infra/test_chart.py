import json
import subprocess

import pytest

from draftline.files.uploading import MAX_FILE_BYTES
from draftline.server import production
from draftline_inference.vllm import preset as presets
from tests.deployment.production import SAFE
from tests.infra.tools import CHART, EVERYTHING, EXAMPLE, ROOT, attempt, containers_of, one, pod_of, render, run
from tests.support.commands import DRAFTLINE, embedded_environment, run_json

pytestmark = pytest.mark.process


@pytest.fixture(scope="module")
def objects():
    return render(*EVERYTHING)


def workloads(objects):
    return [each for each in objects if each["kind"] in ("Deployment", "Job")]


def selected(objects, selector):
    return {
        each["metadata"]["name"]
        for each in workloads(objects)
        if selector.items() <= each["spec"]["template"]["metadata"]["labels"].items()
    }


@pytest.mark.parametrize("values", [EXAMPLE, EVERYTHING])
def test_helm_lint_has_no_complaint(values):
    run("helm", "lint", "--strict", CHART, *values)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("host=", "Set host"),
        ("host=https://llm.example.com", "/host"),
        ("files.url=file:///tmp/files", "/files/url"),
        ("trustedProxies=null", "Set trustedProxies"),
        ("keda.prometheusUrl=", "Set keda.prometheusUrl"),
        ("pools.qwen.maxWorker=3", "maxWorker"),
        ("pools.qwen.minWorkers=9", "more than its maxWorkers"),
        ("pools.qwen.gpuHourCost=2", "gpuHourCost"),
        ("pools.Big_One.preset=qwen3.5-4b", "Big_One"),
        (f"pools.{'x' * 40}.preset=qwen3.5-4b", "Shorten"),
        ("pools.qwen.args={--name=big}", "in place of --name"),
        ("pools.cpu.engine=torch,pools.cpu.args={--model=org/big}", "Set pools.cpu.servedModel"),
        ("pools.new.maxWorkers=2", "Set pools.new.preset"),
        (r"models.qwen3\.5-4b.pools={smal}", "names the pool smal"),
        ("pools.small.kind=embeddings", "/kind"),
        ("models.new.pools={small},models.new.contextLength=9,models.new.inputPrice=0.1", "or pools.small.kind"),
        ("pools.small.kind=rerank", "Leave out its outputPrice"),
    ],
)
def test_a_mistake_in_the_values_is_refused_with_its_cause(mistake, cause):
    result = attempt("helm", "template", CHART, *EXAMPLE, "--set", mistake)
    assert result.returncode != 0
    assert cause in result.stderr


def test_the_commands_that_make_test_parses_are_the_ones_that_the_chart_renders(objects):
    rendered = sorted(" ".join(each["args"]) for workload in workloads(objects) for each in containers_of(workload))
    kept = ROOT / "tests/deployment/chart-commands.txt"
    assert kept.read_text().splitlines() == rendered, "\n".join([f"{kept} should now be:", *rendered])


def test_the_control_plane_gets_settings_that_production_accepts(objects, monkeypatch):
    [gateway] = containers_of(one(objects, "Deployment", "draftline-gateway"))
    for variable in gateway["env"]:
        monkeypatch.setenv(variable["name"], variable.get("value") or SAFE.get(variable["name"], ""))
    production.refuse_if_unsafe()


def test_gateways_and_jobs_share_a_bucket_and_the_ingress_takes_the_largest_file(objects):
    for name in ("gateway", "jobs", "beat"):
        [container] = containers_of(one(objects, "Deployment", f"draftline-{name}"))
        variables = {each["name"]: each.get("value") for each in container["env"]}
        assert variables["DRAFTLINE_FILES_URL"] == "s3://draftline/files"
        assert {"AWS_REGION", "AWS_ENDPOINT_URL_S3", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"} < variables.keys()
    annotations = one(objects, "Ingress", "draftline")["metadata"]["annotations"]
    assert {size for name, size in annotations.items() if "body-size" in name} == {f"{(MAX_FILE_BYTES >> 20) + 1}m"}


def test_the_notes_say_when_batches_are_off():
    notes = [run("helm", "install", "d", CHART, "--dry-run=client", *values) for values in (EXAMPLE, EVERYTHING)]
    assert ["Batches are off" in each for each in notes] == [True, False]


def test_workers_join_by_a_name_that_the_gateway_answers_to(objects):
    service = one(objects, "Service", "draftline")
    assert selected(objects, service["spec"]["selector"]) == {"draftline-gateway"}
    [worker] = containers_of(one(objects, "Deployment", "draftline-pool-qwen"))
    assert f"--join=http://draftline:{service['spec']['ports'][0]['port']}" in worker["args"]
    [gateway] = containers_of(one(objects, "Deployment", "draftline-gateway"))
    assert (
        "draftline" in {each["name"]: each.get("value") for each in gateway["env"]}["DRAFTLINE_ALLOWED_HOSTS"].split()
    )


def test_the_status_page_is_reached_while_no_gateway_is_ready(objects):
    ingress, service = one(objects, "Ingress", "draftline"), one(objects, "Service", "draftline-status")
    backends = {
        each["path"]: each["backend"]["service"]["name"] for each in ingress["spec"]["rules"][0]["http"]["paths"]
    }
    assert backends == {"/status/": "draftline-status", "/": "draftline"}
    assert ingress["metadata"]["annotations"]["nginx.ingress.kubernetes.io/default-backend"] == "draftline-status"
    assert service["spec"]["publishNotReadyAddresses"]
    assert selected(objects, service["spec"]["selector"]) == {"draftline-gateway"}
    scraped = one(objects, "ServiceMonitor", "draftline")["spec"]["selector"]["matchLabels"]
    assert not scraped.items() <= service["metadata"]["labels"].items()  # or every figure would count twice


def test_only_the_gateway_reaches_workers(objects):
    policy = one(objects, "NetworkPolicy", "draftline-workers")["spec"]
    pools = {f"draftline-pool-{name}" for name in ("canary", "cpu", "qwen", "small")}
    assert selected(objects, policy["podSelector"]["matchLabels"]) == pools
    [[source]] = [rule["from"] for rule in policy["ingress"]]
    assert selected(objects, source["podSelector"]["matchLabels"]) == {"draftline-gateway"}


def test_a_worker_gets_the_token_that_its_pool_was_given_and_none_of_the_control_planes_secrets(objects):
    def secrets_of(container):
        sources = {each["name"]: each.get("valueFrom", {}).get("secretKeyRef") for each in container["env"]}
        return {name: source["key"] for name, source in sources.items() if source}

    [worker] = containers_of(one(objects, "Deployment", "draftline-pool-canary"))
    [step] = [each for each in containers_of(one(objects, "Job", "draftline-migrate")) if each["name"] == "declare"]
    assert set(secrets_of(worker)) == {"DRAFTLINE_JOIN_TOKEN", "DRAFTLINE_WORKER_API_KEY", "HF_TOKEN"}
    assert (
        secrets_of(worker)["DRAFTLINE_JOIN_TOKEN"]
        == secrets_of(step)["DRAFTLINE_JOIN_TOKEN_CANARY"]
        == "second-canary-token"
    )


def test_each_pool_asks_for_its_own_gpus_and_none_spare(objects):
    for name, gpus in (("canary", 2), ("cpu", None), ("qwen", 1)):
        deployment = one(objects, "Deployment", f"draftline-pool-{name}")
        assert containers_of(deployment)[0]["resources"].get("limits", {}).get("nvidia.com/gpu") == gpus
        assert deployment["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
        assert "replicas" not in deployment["spec"]  # or each upgrade would undo KEDA's count


def test_no_pod_is_killed_while_it_may_still_drain():
    slow = render(*EXAMPLE, "--set=gateway.graceSeconds=900,gateway.noticeSeconds=45,pools.qwen.drainSeconds=1200")
    assert pod_of(one(slow, "Deployment", "draftline-gateway"))["terminationGracePeriodSeconds"] > 945
    assert pod_of(one(slow, "Deployment", "draftline-pool-qwen"))["terminationGracePeriodSeconds"] > 1210


def test_a_pool_is_not_scaled_down_for_a_missing_metric_or_while_its_first_worker_loads():
    scaler = one(render(*EXAMPLE, "--set=pools.small.loadSeconds=7200"), "ScaledObject", "draftline-pool-small")["spec"]
    assert scaler["cooldownPeriod"] > 7200
    assert scaler["triggers"][0]["metadata"]["ignoreNullValues"] == "false"
    assert "fallback" not in scaler


def test_there_is_never_a_second_beat():
    deployments = [each for each in render(*EXAMPLE, "--set=jobs.replicas=5") if each["kind"] == "Deployment"]
    commands = [(each, containers_of(each)[0]["args"]) for each in deployments]
    [beat] = [each["spec"] for each, args in commands if args[0] == "jobs" and "--no-schedule" not in args]
    assert (beat["replicas"], beat["strategy"]["type"]) == (1, "Recreate")


def test_the_tuner_has_torch_and_the_books_and_no_volume_that_outlives_it(objects):
    tuner, jobs = (one(objects, "Deployment", f"draftline-{name}") for name in ("tuner", "jobs"))
    [container] = containers_of(tuner)
    assert container["image"] == "draftline/cpu-worker:7"
    assert all(variable in container["env"] for variable in containers_of(jobs)[0]["env"])
    assert all("emptyDir" in volume for volume in pod_of(tuner)["volumes"])


def test_a_pool_expects_the_name_that_its_workers_serve(objects):
    steps = {each["name"]: each["args"] for each in containers_of(one(objects, "Job", "draftline-migrate"))}
    for pool, name in (("qwen", "qwen3.8-27b-fp8"), ("cpu", "smollm2-135m")):
        assert json.loads(steps["declare"][2])["pools"][pool]["options"]["--served-model"] == name
        assert f"--name={name}" in containers_of(one(objects, "Deployment", f"draftline-pool-{pool}"))[0]["args"]


def test_an_upgrade_changes_one_price_and_keeps_what_staff_changed(tmp_path):
    environment = embedded_environment(tmp_path)
    environment |= {f"DRAFTLINE_JOIN_TOKEN_{name}": name * 10 for name in ("QWEN", "SMALL")}

    def upgrade(*changes):
        job = one(render(*EXAMPLE, *changes), "Job", "draftline-migrate")
        return run_json(environment, *containers_of(job)[-1]["args"])["applied"]

    upgrade()
    run_json(environment, "admin", "set-model", "qwen3.5-4b", "--input-price", "7")
    changed = upgrade(r"--set-string=models.qwen3\.5-4b.outputPrice=0.25")
    assert changed == {"model qwen3.5-4b": {"output_price_nanos": 250_000_000}}
    model = run_json(environment, "admin", "set-model", "qwen3.5-4b")
    assert (model["input_price"], model["output_price"], model["pools"]) == (7, 0.25, ["small"])


def test_a_worker_is_ready_by_the_file_that_its_supervisor_writes(objects):
    [worker] = containers_of(one(objects, "Deployment", "draftline-pool-qwen"))
    assert f"--ready-file={worker['readinessProbe']['exec']['command'][-1]}" in worker["args"]


def test_a_discount_of_nothing_is_declared(tmp_path):
    environment = embedded_environment(tmp_path)
    environment |= {f"DRAFTLINE_JOIN_TOKEN_{name}": name * 10 for name in ("QWEN", "SMALL")}
    run_json(environment, "migrate")
    job = one(render(*EXAMPLE, r"--set=models.qwen3\.5-4b.discountPercent=0"), "Job", "draftline-migrate")
    run_json(environment, *containers_of(job)[-1]["args"])
    assert run_json(environment, "admin", "set-model", "qwen3.5-4b")["discount_percent"] == 0


def test_an_embedding_model_is_declared_with_no_output_price(tmp_path):
    values = (
        "pools.embed.preset=qwen3-embedding-0.6b,pools.embed.kind=embedding,pools.qwen.imageTokens=4098,"
        "pools.embed.imageTokens=0,"
        "models.embed.pools={embed},models.embed.contextLength=32768,models.embed.inputPrice=0.01"
    )
    tokens = {f"DRAFTLINE_JOIN_TOKEN_{name}": name * 8 for name in ("QWEN", "SMALL", "EMBED")}
    environment = embedded_environment(tmp_path) | tokens
    run_json(environment, "migrate")
    [job] = [each for each in render(*EXAMPLE, "--set", values) if each["kind"] == "Job"]
    run_json(environment, *containers_of(job)[-1]["args"])
    models = {each["name"]: each for each in run_json(environment, "admin", "list-models")["models"]}
    assert (models["embed"]["kind"], models["embed"]["output_price"]) == ("embedding", 0)
    assert run_json(environment, "admin", "set-pool", "qwen")["image_tokens"] == 4098
    assert run_json(environment, "admin", "set-pool", "embed")["image_tokens"] == 0


def test_a_misspelt_preset_fails_the_hook_before_it_changes_anything():
    job = one(render(*EXAMPLE, "--set=pools.small.preset=qwen3.5-4"), "Job", "draftline-migrate")
    good, bad = (
        subprocess.run([*DRAFTLINE, *each["args"]], capture_output=True, text=True) for each in containers_of(job)[:2]
    )
    assert (good.returncode, bad.returncode) == (0, 1)
    assert "Did you mean qwen3.5-4b?" in bad.stderr


def test_the_deepseek_example_fits_its_preset_and_lengthens_the_alerts():
    objects = render(*EXAMPLE, "--values", CHART / "example-deepseek.yaml")
    _, preset = presets.choose("deepseek-v4.1-flash")
    [worker] = containers_of(one(objects, "Deployment", "draftline-pool-deepseek"))
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == preset.gpus
    load_seconds = worker["startupProbe"]["periodSeconds"] * worker["startupProbe"]["failureThreshold"]
    assert load_seconds > int(preset.environment["VLLM_ENGINE_READY_TIMEOUT_S"])
    [group] = one(objects, "PrometheusRule", "draftline")["spec"]["groups"]
    waits = {rule["alert"]: 60 * int(rule["for"].removesuffix("m")) for rule in group["rules"]}
    assert min(waits["DraftlinePoolNeverGotReady"], waits["DraftlinePoolShortOfWorkers"]) > load_seconds
