FROM python:3.14-slim
RUN useradd --create-home --uid 1000 user
COPY --chown=user . /home/user/crowdzoo
USER user
ENV PATH=/home/user/.local/bin:$PATH
RUN pip install --user --no-cache-dir "/home/user/crowdzoo[serve]"
# A Space's own visibility decides who reaches it.
CMD ["crowdzoo", "serve", "--host", "0.0.0.0", "--port", "7860", "--public"]
