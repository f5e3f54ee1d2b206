"""The routes that do not generate text, on Django REST framework."""
