"""Django's storage in an S3 bucket. Django imports this, and so boto3, only when a file in S3 is first used."""

from boto3.exceptions import Boto3Error
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from s3transfer.exceptions import RetriesExceededError
from storages.backends.s3 import S3Storage
from urllib3.exceptions import HTTPError


class Bucket(S3Storage):  # type: ignore[misc]
    failures = (OSError, Boto3Error, BotoCoreError, ClientError, RetriesExceededError, HTTPError)

    max_memory_size = 1 << 20  # of an opened file. By default, all of it is held in memory.
    # A file goes in one request, up to the most that S3 allows. A crash would leave parts that no listing shows.
    transfer_config = TransferConfig(multipart_threshold=5 << 30, use_threads=False, num_download_attempts=2)
    client_config = Config(
        connect_timeout=5,
        read_timeout=20,
        retries={"mode": "standard", "total_max_attempts": 2},
        max_pool_connections=16,
        # Many servers other than Amazon's refuse the checksums that boto3 adds by default.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )

    def __str__(self) -> str:
        return f"s3://{self.bucket_name}/{self.location}".rstrip("/")

    def read(self, name: str, start: int, size: int) -> bytes:
        """A range of a file. Each is its own request, so no connection waits for a slow reader."""
        try:
            answer = self.bucket.Object(self._normalize_name(name)).get(Range=f"bytes={start}-{start + size - 1}")
        except ClientError as error:
            if error.response["Error"]["Code"] == "NoSuchKey":
                raise FileNotFoundError(name) from None
            raise
        return bytes(answer["Body"].read())
