# docker build -t ferry .
# docker run --gpus all -v "$PWD:/data" ferry train pets/ --out run

FROM debian:12-slim AS build
COPY . /ferry
RUN /ferry/scripts/package -G DEB

FROM debian:12-slim
COPY --from=build /ferry/build/packages/ferry_*.deb /tmp/
RUN dpkg -i /tmp/ferry_*.deb && rm /tmp/ferry_*.deb
# With these, NVIDIA's container runtime mounts the driver, which is all that ferry needs.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /data
ENTRYPOINT ["ferry"]
CMD ["--help"]
