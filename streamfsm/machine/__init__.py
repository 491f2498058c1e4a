"""The machines between one dialect's stream reader and another's stream writer. They know no dialect.

    reader -> Attempt -> filters -> Response -> writer
                 |                     ^
                 +-- Call --> gate ----+

An `Attempt` lives for one upstream answer, a `Call` for one tool call, and a `Response` for one client
stream, which may take several attempts. Each follows one table. `gate` is the one place that couples
them: it turns an attempt's verdict and its calls' states into an ending, and alone releases a call.
"""
