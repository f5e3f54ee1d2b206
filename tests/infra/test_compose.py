import json
import shutil
import subprocess

import pytest

from draftline.server import production
from tests.infra.tools import ROOT, attempt, run
from tests.support.manual import examples

pytestmark = pytest.mark.process

OWN_FILES = shutil.ignore_patterns(".env", "compose.override.yaml")


@pytest.fixture
def folder(tmp_path):
    """A copy, without the developer's own secrets and services."""
    return shutil.copytree(ROOT / "infra/compose", tmp_path / "infra/compose", ignore=OWN_FILES)


def make_env(folder, host="llm.example.com"):
    return subprocess.run([folder / "make-env", host], capture_output=True, text=True)


def services_in(folder, *options):
    return json.loads(run("docker-compose", *options, "config", "--format=json", cwd=folder))["services"]


@pytest.fixture
def services(folder):
    make_env(folder).check_returncode()
    return services_in(folder, "--profile=gpu", "--profile=tuning")


def test_without_secrets_compose_says_how_to_make_them(folder):
    result = attempt("docker-compose", "config", cwd=folder)
    assert result.returncode != 0
    assert "run ./make-env" in result.stderr


def test_make_env_takes_only_a_host_name_and_never_replaces_secrets(folder):
    assert "host name alone" in make_env(folder, "https://llm.example.com").stderr
    assert make_env(folder).returncode == 0
    first = (folder / ".env").read_text()
    assert make_env(folder).returncode == 1
    assert (folder / ".env").read_text() == first
    assert (folder / ".env").stat().st_mode & 0o077 == 0


def test_production_accepts_what_make_env_and_compose_give_the_gateway(services, monkeypatch):
    for name, value in services["gateway"]["environment"].items():
        monkeypatch.setenv(name, value)
    production.refuse_if_unsafe()


def test_the_gateway_and_the_jobs_share_a_folder_for_files_unless_a_bucket_is_named(services, folder):
    for service in (services["gateway"], services["jobs"]):
        assert service["environment"]["DRAFTLINE_FILES_URL"] == "file:///files"
        assert {each["target"]: each.get("source") for each in service["volumes"]} == {"/files": "files", "/tmp": None}
        assert not service.get("tmpfs")
    with (folder / ".env").open("a") as settings:
        print("DRAFTLINE_FILES_URL=s3://bucket", file=settings)
    assert services_in(folder)["jobs"]["environment"]["DRAFTLINE_FILES_URL"] == "s3://bucket"


def test_the_gpu_worker_and_the_tuner_run_only_when_asked_for(services, folder):
    assert services.keys() - services_in(folder).keys() == {"gpu-worker", "tuner"}


def test_the_manuals_override_adds_two_workers_to_another_pool(services, folder):
    override, *_ = examples("docs/running/deploying.md", "yaml")
    (folder / "compose.override.yaml").write_text(override)
    with (folder / ".env").open("a") as settings:
        print("MEDIUM_JOIN_TOKEN=dlj_medium", file=settings)
    first, added = services["cpu-worker"], services_in(folder)["medium-worker"]
    assert added["environment"] == first["environment"] | {"DRAFTLINE_JOIN_TOKEN": "dlj_medium"}
    assert all(added[key] == first[key] for key in ("image", "networks", "volumes", "healthcheck"))
    assert added["deploy"]["replicas"] == 2 and "--name=smollm2-360m" in added["command"]
    assert not any(word.startswith("--advertise") for word in added["command"])  # each must give its own address


def test_only_caddy_is_public_and_workers_reach_no_store(services):
    published = {name: {port.get("host_ip") for port in it["ports"]} for name, it in services.items() if "ports" in it}
    assert published == {"caddy": {None}, "gateway": {"127.0.0.1"}}
    for worker in (services["cpu-worker"], services["gpu-worker"]):
        neighbours = {name for name, it in services.items() if it["networks"].keys() & worker["networks"].keys()}
        assert neighbours == {"cpu-worker", "gpu-worker", "gateway", "jobs"}
        assert worker["environment"].keys() == {"DRAFTLINE_JOIN_TOKEN", "DRAFTLINE_WORKER_API_KEY", "HF_TOKEN"}


def test_every_image_is_built_from_a_stage_of_the_dockerfile(services, tmp_path):
    builds = {it["image"]: it["build"] for it in services.values() if "build" in it}
    assert {it["image"] for it in services.values() if it["image"].startswith("draftline/")} == builds.keys()
    for build in builds.values():
        assert build["context"] == str(tmp_path)
        assert f" AS {build['target']}\n" in (ROOT / build["dockerfile"]).read_text()


def test_another_host_offers_its_worker_on_its_private_address_alone(folder):
    settings = "GATEWAY_ADDRESS=10.0.0.1 PRIVATE_ADDRESS=10.0.0.2 GPU_PRESET=qwen3.5-4b GPU_JOIN_TOKEN=a"
    (folder / ".env").write_text("\n".join([*settings.split(), "DRAFTLINE_WORKER_API_KEY=b"]))
    [worker] = services_in(folder, "--file=gpu-host.yaml").values()
    assert [port["host_ip"] for port in worker["ports"]] == ["10.0.0.2"]
    assert {"--join=http://10.0.0.1:8000", "--advertise=http://10.0.0.2:8001"} <= set(worker["command"])
