FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends orthanc orthanc-dicomweb \
    && rm -r /var/lib/apt/lists \
    && install -d -o orthanc -g orthanc /var/lib/orthanc/storage
COPY orthanc.json forward.lua /etc/site/
ENV TCP_NODELAY=1
USER orthanc
CMD ["Orthanc", "/etc/site/orthanc.json"]
