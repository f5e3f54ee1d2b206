"""One file a page. The rules live in the platform and in billing; these only call them."""
