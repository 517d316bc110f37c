# docker build --build-arg RELEASE=3.6 -t rung:3.6 .
FROM golang:1.26 AS build
ARG RELEASE=3.7
WORKDIR /src
COPY . .
RUN make rungctl "release-$RELEASE" \
 && install -D -t /out bin/rungctl "bin/releases/$RELEASE/rung" \
 && ln -s rung /out/etcd

# kubeadm runs "etcd" from the PATH, as root.
FROM scratch
COPY --from=build /out /usr/local/bin
ENV PATH=/usr/local/bin
EXPOSE 2379 2380
CMD ["rung"]
