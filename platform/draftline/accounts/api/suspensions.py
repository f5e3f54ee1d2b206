from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from draftline.accounts import organisations, suspension
from draftline.accounts.permissions import user_of
from draftline.accounts.suspension import SUSPEND
from draftline.core.rest.staff import StaffOnly, perform, shape_of


class SuspensionView(APIView):
    permission_classes = [StaffOnly]
    needs = dict.fromkeys(["PUT", "DELETE"], SUSPEND.permission)

    @extend_schema(request=shape_of(SUSPEND), responses={204: None})
    def put(self, request: Request, reference: str) -> Response:
        """Staff: refuse an organisation's keys from now on."""
        perform(SUSPEND, request, organisations.find(reference))
        return Response(status=status.HTTP_204_NO_CONTENT)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, reference: str) -> Response:
        """Staff: lift a suspension."""
        suspension.lift(organisations.find(reference), user_of(request))
        return Response(status=status.HTTP_204_NO_CONTENT)


urlpatterns = [
    path("api/v1/organisations/<str:reference>/suspension", SuspensionView.as_view()),
]
