from draftline.server import jobs


def queues_of(app):
    return {name: app.amqp.router.route({}, name)["queue"].name for name in app.conf.beat_schedule}


def test_tuning_is_scheduled_only_with_its_own_queue():
    assert queues_of(jobs.build([jobs.TUNING_QUEUE])) == {"draftline.tuning.tuner.run_next": jobs.TUNING_QUEUE}
    assert set(queues_of(jobs.build()).values()) == {jobs.ROUTINE_QUEUE}


def test_payments_are_swept_only_where_stripe_is_on(settings):
    without = queues_of(jobs.build())
    settings.STRIPE_SECRET_KEY = "sk_test_1"
    assert len(queues_of(jobs.build()).keys() - without.keys()) == 4


def test_each_routine_job_runs_on_an_empty_site(transactional_db):
    app = jobs.build()
    assert {name: app.tasks[name].apply().state for name in queues_of(app)} == dict.fromkeys(queues_of(app), "SUCCESS")
