from kombu.utils import json

from draftline.server import folder_broker, jobs


def test_a_message_cannot_be_read_until_it_is_whole(settings, tmp_path, monkeypatch):
    def slow_dumps(payload):
        while_writing.append(reader.basic_get(jobs.ROUTINE_QUEUE))
        return json.dumps(payload)

    settings.REDIS_URL, settings.DATA_DIR, while_writing = "", tmp_path, []
    monkeypatch.setattr(folder_broker, "dumps", slow_dumps)
    with jobs.build().connection() as connection:
        reader = connection.channel()
        connection.Producer().publish({"n": 1}, routing_key=jobs.ROUTINE_QUEUE)
        assert while_writing == [None] and reader.basic_get(jobs.ROUTINE_QUEUE, no_ack=True).payload == {"n": 1}


def test_a_folder_is_not_warned_about_for_having_no_host(settings, tmp_path, caplog):
    settings.REDIS_URL, settings.DATA_DIR = "", tmp_path
    with jobs.build().connection() as connection:
        connection.clone().as_uri()  # as Celery does at each start
    assert caplog.messages == []
