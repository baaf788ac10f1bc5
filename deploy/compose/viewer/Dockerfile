FROM node:26-trixie-slim AS download
WORKDIR /ohif
RUN tar -xzf "$(npm pack --silent @ohif/app@3.14.1)" --strip-components=1 package/dist

FROM debian:trixie-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends nginx-light \
    && rm -r /var/lib/apt/lists
COPY --from=download /ohif/dist /srv/ohif
COPY nginx.conf app-config.js /etc/site/
USER www-data
CMD ["nginx", "-e", "stderr", "-c", "/etc/site/nginx.conf"]
