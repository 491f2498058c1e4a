# Built from the repository's root: docker build -f examples/service/Dockerfile .

# The full image has the C compiler that the fast path needs.
FROM python:3.13 AS build
COPY pyproject.toml setup.py MANIFEST.in README.md LICENSE /source/
COPY build_support /source/build_support
COPY streamfsm /source/streamfsm
RUN python -m venv /opt/streamfsm \
    && /opt/streamfsm/bin/pip install --no-cache-dir '/source[server,valkey]' \
    && /opt/streamfsm/bin/streamfsm --version | grep compiled

FROM python:3.13-slim
COPY --from=build /opt/streamfsm /opt/streamfsm
ENV PATH=/opt/streamfsm/bin:$PATH PYTHONUNBUFFERED=1
USER 65534:65534
EXPOSE 8787
HEALTHCHECK --interval=5s --timeout=3s --start-period=15s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8787); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["streamfsm", "serve", "--host", "0.0.0.0", "--port", "8787"]
