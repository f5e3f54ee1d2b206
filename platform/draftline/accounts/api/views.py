from rest_framework.views import APIView

from draftline.accounts.models import ApiKey
from draftline.accounts.permissions import WithApiKey


class KeyView(APIView):
    authentication_classes = [WithApiKey]
    permission_classes = []  # WithApiKey has already refused a request without a key

    @property
    def key(self) -> ApiKey:
        assert isinstance(self.request.auth, ApiKey)
        return self.request.auth
