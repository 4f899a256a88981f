# Three replicas and their store. docs/fleet.md says how to make the Secret `edged` and the volume `edged-pool`.
apiVersion: apps/v1
kind: StatefulSet # Each replica keeps its disk, and with it the labels that it took while the store was down.
metadata:
  name: edged
spec:
  replicas: 3
  serviceName: edged
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: edged}
  template:
    metadata:
      labels: {app: edged}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40 # 5 s for balancers to notice, then up to 20 s to drain.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: edged
          image: edged:0.1.0
          # The kubelet's gRPC probes speak no TLS. End TLS at the ingress or in a mesh. API keys still apply.
          args: [--insecure, --api-keys, /secrets/keys.toml, --metrics-listen, "0.0.0.0:9090"]
          env:
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef: {name: edged, key: store-password}
            - name: EDGED_SHARE
              value: redis://:$(STORE_PASSWORD)@edged-store:6379
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
          startupProbe: # A first start optimises the models and copies the fleet's feedback.
            grpc: {port: 50051}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 450
          readinessProbe:
            grpc: {port: 50051, service: edged.v1.EdgedService}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: 50051}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pool, mountPath: /pool, readOnly: true}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            - {name: state, mountPath: /state}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: pool
          persistentVolumeClaim: {claimName: edged-pool, readOnly: true}
        - name: secrets
          secret:
            secretName: edged
            items: [{key: keys.toml, path: keys.toml}]
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: edged
spec:
  clusterIP: None # A cluster IP would pin all of a connection's calls to one replica.
  selector: {app: edged}
  ports:
    - {name: grpc, port: 50051, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: edged
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: edged}
---
apiVersion: apps/v1
kind: Deployment # The store needs no disk: the replicas fill it again.
metadata:
  name: edged-store
spec:
  replicas: 1
  strategy: {type: Recreate} # Two stores at once would split the fleet.
  selector:
    matchLabels: {app: edged-store}
  template:
    metadata:
      labels: {app: edged-store}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9-alpine
          command: [valkey-server, --save, "", --maxmemory, 1700mb, --requirepass, $(STORE_PASSWORD)]
          env:
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef: {name: edged, key: store-password}
          readinessProbe:
            tcpSocket: {port: 6379}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: edged-store
spec:
  selector: {app: edged-store}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy # The store holds the ticket keys, so only replicas may reach it.
metadata:
  name: edged-store
spec:
  podSelector:
    matchLabels: {app: edged-store}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: edged}
      ports:
        - {port: 6379}
