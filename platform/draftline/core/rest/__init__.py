"""What the routes on Django REST framework share: fields, paging, errors and staff actions."""
