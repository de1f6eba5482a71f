ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
RUN python -m venv --without-pip /opt/capi-sync
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY charts/requirements.py charts/
RUN python charts/requirements.py > requirements.txt \
    && pip --python /opt/capi-sync/bin/python install --no-cache-dir \
        --constraint constraints.txt --requirement requirements.txt
COPY capi_sync capi_sync
# envtest is not copied, so the wheel does without it.
RUN pip --python /opt/capi-sync/bin/python install --no-cache-dir --no-deps .

FROM ${BASE}
COPY --from=build /opt/capi-sync /opt/capi-sync
ENV PATH=/opt/capi-sync/bin:$PATH
USER 65532:65532
ENTRYPOINT ["capi-sync"]
CMD ["run"]
