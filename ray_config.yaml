# For `ray up ray_config.yaml`: a CPU head on AWS, and GPU workers that scale from zero.
# Replace the three values marked EDIT. docs/cluster.md has the steps.
cluster_name: reelcap
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/reelcap:0.3.0 # EDIT: built from the Dockerfile
  container_name: reelcap
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  head:
    # No CPUs for Ray: the head runs the drivers, and leaves all work to the workers.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3}
      # EDIT: a role that may use your bucket, start instances and pass the workers' role.
      IamInstanceProfile: {Name: reelcap-head}

  gpu_spot:
    min_workers: 0
    max_workers: 6
    resources: &gpu {CPU: 16, GPU: 1}
    node_config:
      InstanceType: g5.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings: *disk
      # EDIT: a role that may use your bucket.
      IamInstanceProfile: &worker_role {Name: reelcap-worker}

  gpu_on_demand:
    min_workers: 0
    max_workers: 2
    resources: *gpu
    node_config:
      InstanceType: g5.4xlarge
      BlockDeviceMappings: *disk
      IamInstanceProfile: *worker_role

# The image has everything, so nothing is installed at start.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The dashboard stays on loopback; `ray dashboard ray_config.yaml` opens a tunnel to it.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
