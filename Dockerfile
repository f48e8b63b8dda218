ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
# The compiler, Cython and setuptools stay in this stage.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev
COPY constraints.txt ./
RUN python -m venv /opt/tools && python -m venv /opt/dripgate
RUN /opt/tools/bin/pip install --no-cache-dir --constraint constraints.txt Cython setuptools
COPY pyproject.toml setup.py README.md ./
COPY scripts/compiled_modules.py scripts/cold_errors.h scripts/
COPY proxy proxy
RUN DRIPGATE_BUILD=compiled /opt/tools/bin/pip wheel --no-build-isolation --no-deps -w dist .
RUN /opt/dripgate/bin/pip install --no-cache-dir --constraint constraints.txt "$(echo dist/*.whl)[grpc]"

FROM ${BASE}
COPY --from=build /opt/dripgate /opt/dripgate
COPY config/default.yaml /etc/dripgate/dripgate.yaml
ENV PATH=/opt/dripgate/bin:$PATH
# Fails unless the compiled modules load here, without the build stage's packages.
RUN dripgate --version | grep -F '(compiled)'

# Numeric, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8080

# Asks the admin port for /healthz, and passes if the configuration has no admin port there.
HEALTHCHECK --interval=10s --timeout=5s --start-period=5s \
    CMD ["python", "-m", "dripgate.admin.healthcheck"]

# No shell in between, so SIGTERM reaches the proxy.
ENTRYPOINT ["dripgate"]
CMD ["run", "-c", "/etc/dripgate/dripgate.yaml", "--watch"]
