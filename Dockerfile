FROM python:3.13-slim

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && rm -r /src \
    && useradd --system --uid 1000 scoregate \
    && install -d -o scoregate -m 700 /data

USER scoregate
# Mount a config.toml into this folder. Without one, the packaged copy is used.
WORKDIR /etc/scoregate
ENV SCOREGATE_SERVER__HOST=0.0.0.0 SCOREGATE_STORAGE__DIR=/data
VOLUME /data
EXPOSE 7400
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:7400/health')"]
ENTRYPOINT ["scoregate"]
CMD ["serve"]
