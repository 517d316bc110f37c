# One member of three, with mutual TLS.
name: infra1
data-dir: /var/lib/rung
snapshot-count: 20000
heartbeat-interval: 50
election-timeout: 1500
quota-backend-bytes: 8589934592
listen-peer-urls: https://10.0.0.1:2380
listen-client-urls: https://127.0.0.1:2379,https://10.0.0.1:2379
advertise-client-urls: https://10.0.0.1:2379
initial-cluster: infra1=https://10.0.0.1:2380,infra2=https://10.0.0.2:2380,infra3=https://10.0.0.3:2380
auto-compaction-retention: "1"
watch-progress-notify-interval: 5000000000
feature-gates: InitialCorruptCheck=true
client-transport-security:
  cert-file: /pki/server.crt
  key-file: /pki/server.key
  trusted-ca-file: /pki/ca.crt
  client-cert-auth: true
peer-transport-security:
  cert-file: /pki/peer.crt
  key-file: /pki/peer.key
  trusted-ca-file: /pki/ca.crt
  allowed-cn: [infra1, infra2, infra3]
log-outputs: [stderr]
