"""The fake server's error responses."""


class ServerError(Exception):
    """An error response with an HTTP `status`, and `extra_fields` in its body.

    `item` is its form as one result of a bulk request, and `body` its form as a whole response.
    """

    def __init__(self, status, error_number, message, **extra_fields):
        super().__init__(message)
        self.status = status
        self.item = {"error": True, "errorNum": error_number, "errorMessage": message}
        self.body = {**self.item, "code": status, **extra_fields}


def make_injected_error(error_number):
    """Return the error for one document. Only a write-write conflict has status 409."""
    return ServerError(409 if error_number == 1200 else 500, error_number, "injected")
