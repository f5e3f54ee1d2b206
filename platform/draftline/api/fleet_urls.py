"""The routes by which staff run the fleet."""

from django.urls import path

from draftline.api import drafters, margins, model_life, offers, pins, pool_checks, pools, tunings, workers

urlpatterns = [
    path("api/v1/pools", pools.PoolsView.as_view()),
    path("api/v1/pools/<int:pk>", pools.OnePoolView.as_view()),
    path("api/v1/pools/<int:pk>/token", pools.TokenView.as_view()),
    path("api/v1/pools/<int:pk>/worker-key", pools.WorkerKeyView.as_view()),
    path("api/v1/pools/<int:pk>/drafters", drafters.DraftersView.as_view()),
    path("api/v1/pools/<int:pk>/roll-out", drafters.RollOutView.as_view()),
    path("api/v1/pools/<int:pk>/roll-back", drafters.RollBackView.as_view()),
    path("api/v1/models", offers.OffersView.as_view()),
    path("api/v1/models/<int:pk>", offers.OneOfferView.as_view()),
    path("api/v1/models/<int:pk>/prices", model_life.PricesView.as_view()),
    path("api/v1/models/<int:pk>/prices/<int:change_id>", model_life.OnePriceView.as_view()),
    path("api/v1/aliases", model_life.AliasesView.as_view()),
    path("api/v1/aliases/<path:name>", model_life.OneAliasView.as_view()),
    path("api/v1/pools/<int:pk>/checks", pool_checks.ChecksView.as_view()),
    path("api/v1/workers", workers.WorkersView.as_view()),
    path("api/v1/workers/<int:pk>", workers.OneWorkerView.as_view()),
    path("api/v1/workers/<int:pk>/drain", workers.DrainView.as_view()),
    path("api/v1/workers/<int:pk>/resume", workers.ResumeView.as_view()),
    path("api/v1/pins", pins.PinsView.as_view()),
    path("api/v1/pins/<int:pk>", pins.OnePinView.as_view()),
    path("api/v1/tunings", tunings.TuningsView.as_view()),
    path("api/v1/tunings/<int:pk>", tunings.OneTuningView.as_view()),
    path("api/v1/tunings/<int:pk>/cancel", tunings.CancelTuningView.as_view()),
    path("api/v1/margins", margins.MarginsView.as_view()),
]
