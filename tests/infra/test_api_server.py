"""What a real Kubernetes API server makes of the chart."""

import json

import pytest
import yaml

from tests.infra import crds
from tests.infra.kubernetes import api_server
from tests.infra.tools import CHART, EVERYTHING, EXAMPLE, attempt, containers_of, one, pod_of, render, run

pytestmark = pytest.mark.process


@pytest.fixture(scope="module")
def kubeconfig(tmp_path_factory):
    definitions = [f"--filename={crds.find(variable)}" for variable in crds.RELEASES]
    with api_server(tmp_path_factory.mktemp("kubernetes")) as path:
        run("kubectl", "create", *definitions, kubeconfig=path)
        run("kubectl", "wait", "--for=condition=Established", "crd", "--all", kubeconfig=path)
        run("kubectl", "create", "namespace", "llm", kubeconfig=path)
        run("kubectl", "label", "namespace", "llm", "pod-security.kubernetes.io/warn=restricted", kubeconfig=path)
        yield path


def submit(objects, kubeconfig):
    strictly = ("--dry-run=server", "--validate=strict", "--warnings-as-errors")
    manifests = yaml.safe_dump_all(objects)
    return attempt("kubectl", "create", "-n", "llm", *strictly, "-f", "-", input=manifests, kubeconfig=kubeconfig)


@pytest.mark.parametrize(
    "values",
    [
        EXAMPLE,
        EVERYTHING,
        (*EXAMPLE, "--set=keda.enabled=false,declare=false"),
        ("--set=host=a.example,trustedProxies={::1}",),
    ],
    ids=["example", "every option", "no KEDA", "no pools"],
)
def test_all_that_the_chart_renders_passes_strict_validation_and_the_restricted_standard(kubeconfig, values):
    objects = render(*values)
    result = submit(objects, kubeconfig)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("created (server dry run)") == len(objects)


@pytest.mark.parametrize(
    ("kind", "name", "damage", "complaint"),
    [
        ("Deployment", "draftline-gateway", lambda it: it["spec"].update(replica=2), 'unknown field "spec.replica"'),
        ("Deployment", "draftline-pool-qwen", lambda it: pod_of(it).pop("securityContext"), "PodSecurity"),
        ("ScaledObject", "draftline-pool-qwen", lambda it: it["spec"].update(cooldown=1), '"spec.cooldown"'),
        ("ScaledObject", "draftline-pool-qwen", lambda it: it["spec"].pop("triggers"), "spec.triggers: Required"),
        ("ServiceMonitor", "draftline", lambda it: it["spec"]["endpoints"][0].update(interval="soon"), "interval"),
    ],
)
def test_the_same_validation_rejects_a_broken_manifest(kubeconfig, kind, name, damage, complaint):
    manifest = one(render(*EXAMPLE), kind, name)
    damage(manifest)
    result = submit([manifest], kubeconfig)
    assert result.returncode != 0
    assert complaint in result.stderr


def test_an_upgrade_is_given_the_values_that_an_earlier_chart_kept_in_the_cluster(kubeconfig):
    release = ("draftline", CHART, "--namespace=installed", *EXAMPLE)
    run("helm", "install", *release, "--create-namespace", "--no-hooks", kubeconfig=kubeconfig)

    def declaration():
        planned = run("helm", "upgrade", *release, "--dry-run=server", "-o=json", kubeconfig=kubeconfig)
        [job] = json.loads(planned)["hooks"]
        return containers_of(yaml.safe_load(job["manifest"]))[-1]["args"]

    _, _, values = declaration()
    kept = ("configmap", "draftline-declared", "--namespace=installed", "--from-file=declared.json=/dev/stdin")
    run("kubectl", "create", *kept, input=values, kubeconfig=kubeconfig)
    assert declaration() == ["admin", "declare", values, "--before", values]
