from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.core.rest.fields import Shape
from draftline.core.rest.staff import StaffOnly
from draftline.ops.doctor import examination


class FindingOut(Shape):
    name = serializers.CharField()
    state = serializers.CharField(help_text="One of: ok, noted, failed.")
    found = serializers.CharField()
    remedy = serializers.CharField()


class Findings(Shape):
    data = FindingOut(many=True)  # type: ignore[assignment]


class DoctorView(APIView):
    permission_classes = [StaffOnly]
    needs = {"POST": "site.view_profile"}

    @extend_schema(request=None, responses=Findings)
    def post(self, request: Request) -> Response:
        """Staff: run the checks of `draftline doctor`, from a gateway. It takes a few seconds."""
        return Response(Findings({"data": examination.run()}).data)


urlpatterns = [
    path("api/v1/doctor", DoctorView.as_view()),
]
