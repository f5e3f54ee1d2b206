"""A real S3 server, MinIO, as a child process on a free port."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import requests

from tests.support.stores import frozen
from tests.support.waiting import free_port, wait_until


class S3:
    def __init__(self, program):
        self.program, self.address = program, f"127.0.0.1:{free_port()}"
        self.folder = Path(tempfile.mkdtemp(prefix="draftline-s3-"))
        # All that boto3 needs, so that it reads no file of the developer's and asks no metadata service.
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_ACCESS_KEY_ID": "draftline",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self.client = boto3.Session().client(
            "s3",
            "us-east-1",
            endpoint_url=self.variables["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.variables["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.variables["AWS_SECRET_ACCESS_KEY"],
        )
        self.start()

    def new_bucket(self):
        """The variables that give a `draftline` process an empty bucket."""
        self.bucket = f"files-{secrets.token_hex(8)}"
        self.client.create_bucket(Bucket=self.bucket)
        return self.variables | {"DRAFTLINE_FILES_URL": f"s3://{self.bucket}/site"}

    def stored(self):
        """What the newest bucket holds."""
        return [each["Key"] for each in self.client.list_objects_v2(Bucket=self.bucket).get("Contents", [])]

    def start(self):
        variables = {
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": self.variables["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.variables["AWS_SECRET_ACCESS_KEY"],
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",  # or it would ask its makers for a newer release
        }
        command = [self.program, "server", "--quiet", "--address", self.address, self.folder / "data"]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        wait_until(self._answers, "the S3 server to start")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        self.stop()
        self.client.close()
        shutil.rmtree(self.folder)

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    def frozen(self):
        return frozen(self.process)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{self.address}/minio/health/cluster", timeout=10).ok
