FROM python:3.14-slim
# Only the package's own files, so that no site file or secret in the checkout gets into the image.
COPY pyproject.toml README.md LICENSE /src/
COPY zoo /src/zoo
COPY export /src/export
COPY training /src/training
COPY serve /src/serve
RUN pip install --no-cache-dir "/src[serve]" \
    && useradd --create-home --uid 1000 crowdzoo \
    && install -d -o crowdzoo /site
USER crowdzoo
WORKDIR /site
VOLUME /site
EXPOSE 7860
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 7860, timeout=5); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["sh", "-c", ": \"${CROWDZOO_TOKEN:?must be set, to protect the cameras}\" && exec crowdzoo \"$@\"", "crowdzoo"]
CMD ["serve", "--config", "/site/site.toml", "--host", "0.0.0.0"]
