"""Staff's route for `draftline doctor`."""

from drf_spectacular.utils import inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.core.rest.access import Staff
from draftline.core.rest.routes import route
from draftline.core.rest.shapes import Shape
from draftline.ops.doctor import checklist


class FindingOut(Shape):
    name = serializers.CharField()
    state = serializers.CharField(help_text="One of: ok, noted, failed.")
    found = serializers.CharField()
    remedy = serializers.CharField()


_RESPONSE = inline_serializer("Findings", {"data": FindingOut(many=True)})


@route("POST /api/v1/doctor", Staff("site.view_profile"), responses=_RESPONSE)
def run_doctor(request: Request) -> Response:
    """Staff: run the checks of `draftline doctor`, from a gateway. It takes a few seconds."""
    return Response({"data": FindingOut(checklist.run(), many=True).data})
