"""The `route` decorator, which declares a function's method, path, access and shapes in one place.

Django REST framework runs the route, and drf-spectacular describes it from the same declaration and its docstring.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

from django.http import HttpResponseBase
from django.urls import URLPattern, path
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework.exceptions import NotFound
from rest_framework.pagination import Cursor, CursorPagination
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.serializers import BaseSerializer
from rest_framework.views import APIView

from draftline.core.errors import DraftlineError
from draftline.core.rest.access import Access, Staff
from draftline.core.rest.shapes import refuse_other_filters, shape_of
from draftline.core.staff_actions import Action

Handler = TypeVar("Handler", bound=Callable[..., Any])
ShapeClass = Any  # a serializer's class


# By path and then by method: who may call it, its handler, and the arguments for `extend_schema`.
_methods: dict[str, dict[str, tuple[Access, Callable[..., Any], dict[str, Any]]]] = defaultdict(dict)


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


def route(
    method_and_path: str,
    access: Access | Action,
    *,
    query: ShapeClass | None = None,
    body: Any = None,
    shows: ShapeClass | None = None,
    lists: ShapeClass | None = None,
    each_page: Callable[[list[Any]], Any] = list,
    status: int = 200,
    **schema: Any,
) -> Callable[[Handler], Handler]:
    """Serve a function of the request and the path's arguments. An `Action` gives both the access and the body.

    What it returns is sent in `data`, in the shape that it `shows`; or is a query, of which a page is sent, in the
    shape that it `lists`; or is a whole response. With none of these it answers 204. `schema` is for `extend_schema`.
    """
    method, _, pattern = method_and_path.partition(" /")
    if isinstance(access, Action):
        access, body = Staff(access.permission), shape_of(access)
    responses = lists(many=True) if lists else {status: in_data(shows)} if shows else {204: None}

    def add(function: Handler) -> Handler:
        def handle(view: Any, request: Request, **arguments: Any) -> HttpResponseBase:
            result = function(request, **arguments)
            if isinstance(result, HttpResponseBase):
                return result
            if lists:
                pages = NewestFirst()
                page = each_page(pages.paginate_queryset(result, request) or [])
                return pages.get_paginated_response(lists(page, many=True).data)
            return Response({"data": shows(result).data}, status) if shows else Response(status=204)

        handle.__doc__ = function.__doc__
        described = {"parameters": [query] if query else [], "request": body, "responses": responses} | schema
        _methods[pattern][method] = access, handle, described
        return function

    return add


@cache
def in_data(shape: ShapeClass) -> BaseSerializer[Any]:
    """The schema of `{"data": ...}`."""
    return inline_serializer(f"{shape.__name__}Response", {"data": shape()})


class _View(APIView):
    access: dict[str, Access]  # by method
    permission_classes = []  # `access` takes their place
    pagination_class = NewestFirst  # for the description

    def check_permissions(self, request: Request) -> None:
        # A method that the path lacks gets its 405, or its options, only for a caller who may use the path.
        method = "GET" if request.method == "HEAD" else str(request.method)
        self.access.get(method, next(iter(self.access.values()))).check(request)

    def finalize_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().finalize_response(*args, **kwargs)
        response.setdefault("cache-control", "no-store")  # an answer is its caller's alone, and some hold a secret
        return response


def urlpatterns() -> list[URLPattern]:
    """The URL patterns of all the routes declared so far."""
    patterns = []
    for pattern, methods in _methods.items():
        # Described only here, as that loads the schema generator, and commands import routes just for their shapes.
        attributes: dict[str, Any] = {
            method.lower(): extend_schema(**described)(handle) for method, (_, handle, described) in methods.items()
        }
        attributes["access"] = {method: access for method, (access, _, _) in methods.items()}
        [authentication] = {access.authentication for access in attributes["access"].values()}
        if authentication is not None:
            attributes["authentication_classes"] = authentication
        view: type[_View] = type("View", (_View,), attributes)
        patterns.append(path(pattern, view.as_view()))
    return patterns
