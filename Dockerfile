# docker build -t preflight:0.2.0 .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
COPY . /source
# The extras are for the checks `sdk` over Messages, and `template`.
RUN python -m venv --without-pip /opt/preflight \
    && python -m pip --python /opt/preflight/bin/python install --no-cache-dir \
        --constraint /source/constraints.txt "/source[anthropic,template]"

FROM ${BASE}
COPY --from=build /opt/preflight /opt/preflight
RUN mkdir /data && chown 65532:65532 /data
ENV PATH=/opt/preflight/bin:${PATH} PYTHONUNBUFFERED=1
# A number lets Kubernetes verify runAsNonRoot.
USER 65532:65532
WORKDIR /data
EXPOSE 9477
ENTRYPOINT ["preflight"]
CMD ["--help"]
