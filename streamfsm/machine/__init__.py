"""The state machine between a dialect's stream reader and another's stream writer. It knows no dialect.

`table` holds the states and transitions, `endings` chooses how a stream ends, `answer` is what has been
said so far, and `reader` and `writer` are what a dialect implements.
"""
