"""Settings, the ASGI application, the URL root and the Celery application: the one place that names every concept."""
