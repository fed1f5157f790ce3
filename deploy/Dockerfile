# From the repository's root: docker build -f deploy/Dockerfile -t dermnode .
FROM python:3.14-slim-trixie AS build
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir 'uv>=0.14' \
    && uv venv /opt/dermnode \
    && uv pip install --python /opt/dermnode --no-cache --compile-bytecode -c constraints.txt '.[postgres]'

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --user-group --home-dir /var/lib/dermnode --shell /usr/sbin/nologin dermnode \
    && install -d -o dermnode -g dermnode -m 0700 /var/lib/dermnode
COPY --from=build /opt/dermnode /opt/dermnode
ENV PATH=/opt/dermnode/bin:$PATH
ENV DERMNODE_DATA_DIR=/var/lib/dermnode
USER 10001:10001
WORKDIR /var/lib/dermnode
VOLUME /var/lib/dermnode
EXPOSE 11112 11180
ENTRYPOINT ["dermnode"]
CMD ["serve"]
