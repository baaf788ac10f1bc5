# From the repository's root: docker build --file deploy/Dockerfile --tag breastcad .

# The full image has the C++ compiler that pyjpegls needs, since it has no wheel for Python 3.15.
FROM python:3.15-trixie AS build
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/source/constraints.txt PATH=/opt/breastcad/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
# First, and from PyTorch's index: the builds on PyPI depend on gigabytes of CUDA.
RUN python -m venv /opt/breastcad \
    && pip install --no-deps --index-url https://download.pytorch.org/whl/cpu torch torchvision
COPY pyproject.toml README.md ./
COPY engine engine
COPY migrations migrations
COPY node node
RUN pip install .

FROM python:3.15-slim-trixie
RUN useradd --uid 10001 --no-create-home --home-dir /tmp breastcad \
    && install -d -m 700 -o breastcad -g breastcad /var/lib/breastcad
COPY --from=build /opt/breastcad /opt/breastcad
ENV PATH=/opt/breastcad/bin:$PATH BREASTCAD_DATA_DIR=/var/lib/breastcad
USER 10001
VOLUME /var/lib/breastcad
EXPOSE 8080 11112
ENTRYPOINT ["breastcad"]
CMD ["serve"]
