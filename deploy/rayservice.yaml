# reelcap on KubeRay 1.6 or newer. Replace the image (one with reelcap installed) and the bucket, then:
#
#   kubectl create secret generic reelcap --from-literal=api-key=$(openssl rand -hex 24)
#   reelcap promote RUN/model --to s3://my-bucket/live
#   kubectl apply -f deploy/rayservice.yaml
#
# Clients use the Service `reelcap`. KubeRay's own `reelcap-serve-svc` is for Ray's proxy, which is off.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: reelcap
spec:
  serveConfigV2: |
    proxy_location: Disabled
    applications:
      - name: reelcap
        import_path: serving.app:build
        route_prefix: null
        args:
          model: s3://my-bucket/live
          host: 0.0.0.0
          port: 8000
          # Given in full, since the cluster has not grown yet when the application is built.
          min_replicas: 1
          max_replicas: 8
          cpus_per_replica: 2
          gpus_per_replica: 0
        deployments:
          - name: Front
            num_replicas: 2
            ray_actor_options:
              num_cpus: 0
              resources: {front: 1}
  rayClusterConfig:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        metadata:
          labels: {app: reelcap}
        spec:
          containers:
            - name: ray-head
              image: &image registry.example.com/reelcap:latest
              resources:
                limits: {cpu: "2", memory: 6Gi}
    workerGroupSpecs:
      - groupName: front
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams:
          num-cpus: "0"
          resources: '"{\"front\": 1}"'
        template:
          metadata:
            labels: {app: reelcap, role: front}
          spec:
            # Only these pods read the bucket: give them its credentials, through a service account for one.
            containers:
              - name: ray-worker
                image: *image
                env:
                  - name: REELCAP_API_KEY
                    valueFrom:
                      secretKeyRef: {name: reelcap, key: api-key}
                ports:
                  - {name: api, containerPort: 8000}
                readinessProbe:
                  httpGet: {path: /readyz, port: api}
                resources:
                  limits: {cpu: "1", memory: 6Gi}
      - groupName: model
        replicas: 1
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata:
            labels: {app: reelcap}
          spec:
            containers:
              - name: ray-worker
                image: *image
                # KubeRay's default probe asks for Ray's proxy too.
                readinessProbe:
                  httpGet: {path: /api/local_raylet_healthz, port: 52365}
                resources:
                  limits: {cpu: "2", memory: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: reelcap
spec:
  selector: {app: reelcap, role: front}
  ports:
    - {name: http, port: 80, targetPort: api}
---
# From outside the Ray cluster, only the front's port is open, and the dashboard's for the operator.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: reelcap
spec:
  podSelector:
    matchLabels: {app: reelcap}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: reelcap}
    - ports:
        - port: api
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports:
        - port: 8265
