import re
from contextlib import suppress
from typing import Any

from rest_framework.exceptions import NotFound
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request
from rest_framework.response import Response

from draftline.core.errors import DraftlineError
from draftline.core.rest.shapes import refuse_other_filters


class NewestFirst(CursorPagination):
    ordering = "-id"
    page_size = 50
    page_size_query_param = "limit"
    max_page_size = 200

    def decode_cursor(self, request: Request) -> Cursor | None:
        refuse_other_filters(request.query_params)
        with suppress(NotFound):
            cursor = super().decode_cursor(request)
            if cursor is None or cursor.position is None or re.fullmatch("[0-9]{1,18}", str(cursor.position)):
                return cursor
        raise DraftlineError("That cursor is not one of ours. Follow the `next` link of a page.", param="cursor")

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"data": data, "next": self.get_next_link(), "previous": self.get_previous_link()})

    def get_paginated_response_schema(self, schema: Any) -> dict[str, Any]:
        link = {"type": "string", "format": "uri", "nullable": True}
        return {"type": "object", "required": ["data"], "properties": {"data": schema, "next": link, "previous": link}}
