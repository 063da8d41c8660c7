# A Ray Serve config file:  serve run deploy/serve.yaml  or  serve deploy deploy/serve.yaml
# reelcap has to be installed on every node. docs/serving.md has the settings.

# The application has its own port. Ray's proxy would hold a whole upload before it could be refused.
proxy_location: Disabled

applications:
  - name: reelcap
    import_path: serving.app:build
    route_prefix: null
    args:
      model: /models/live  # a model folder or a live folder, as the front's node sees it, or s3://
      host: 127.0.0.1      # any other needs REELCAP_API_KEY in the environment of that node's Ray
      port: 8000
      min_replicas: 1
      max_replicas: 2
      cpus_per_replica: 1
    deployments:
      - name: Front
        ray_actor_options:
          num_cpus: 0
          resources: {"node:__internal_head__": 0.001}  # keeps the port on the head node
