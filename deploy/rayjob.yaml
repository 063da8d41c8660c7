# A search on Kubernetes with KubeRay, on a cluster that lives as long as the job.
# Replace the image, the bucket and the service account. docs/cluster.md has the steps.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: reelcap-tune
spec:
  entrypoint: >-
    reelcap tune --videos s3://my-bucket/videos --captions s3://my-bucket/captions.csv
    --features s3://my-bucket/features --out s3://my-bucket/runs/first
  runtimeEnvYAML: |
    env_vars:
      REELCAP_WEIGHTS: s3://my-bucket/weights
      # The same numbers as the worker group below.
      REELCAP_SCALES_TO: "[{nodes: 4, cpus: 8, gpus: 1}]"
  backoffLimit: 2 # a new try resumes from --out
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"
      template:
        spec:
          serviceAccountName: reelcap # may use the bucket
          containers:
            - name: head
              image: registry.example.com/reelcap:0.3.0
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: reelcap
            containers:
              - name: worker
                image: registry.example.com/reelcap:0.3.0
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
