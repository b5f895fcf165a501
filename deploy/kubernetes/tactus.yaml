# Three nodes. They need nats.yaml, the image of ../Dockerfile, and a key:
#   head -c 48 /dev/urandom | base64 | kubectl create secret generic tactus --from-file=cluster.key=/dev/stdin
apiVersion: v1
kind: Service
metadata:
  name: tactus
spec:
  selector: { app: tactus }
  ports:
    - { name: general, port: 8080 }
    - { name: strict, port: 8081 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tactus
spec:
  serviceName: tactus
  replicas: 3
  selector:
    matchLabels: { app: tactus }
  template:
    metadata:
      labels: { app: tactus }
    spec:
      automountServiceAccountToken: false
      # A drain takes up to a workflow's timeout.
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        # Or each start would open the token and the secrets to the group.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: tactus
          image: tactus
          imagePullPolicy: IfNotPresent
          env:
            - name: POD
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: ADDRESS
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
          command:
            - sh
            - -ec
            - |
              cat >/tmp/node.toml <<END
              name = "$POD"
              [cluster]
              nats = ["nats://nats-0.nats:4222", "nats://nats-1.nats:4222", "nats://nats-2.nats:4222"]
              key_file = "/etc/tactus/cluster.key"
              [[channel]]
              adapter = "udp"
              listen = "$ADDRESS:7400"
              END
              exec tactus up --config /tmp/node.toml --listen 0.0.0.0:8080 --strict-listen 0.0.0.0:8081
          readinessProbe:
            httpGet: { path: /healthz, port: 8080 }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: state, mountPath: /var/lib/tactus }
            - { name: key, mountPath: /etc/tactus, readOnly: true }
      volumes:
        - name: key
          secret: { secretName: tactus }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
