# One image for the head and the workers. PyPI's torch brings its own CUDA libraries.
FROM python:3.11-slim-bookworm

# Java: METEOR. libgl1, libglib2.0-0: PySceneDetect's OpenCV. g++: torch.compile.
# openssh-client, rsync: the cluster launcher's head sets up workers. wget: KubeRay's probes.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        default-jre-headless g++ libgl1 libglib2.0-0 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /src
# boto3: the autoscaler on AWS. One call, so that it gets the botocore that s3fs needs.
RUN pip install --no-cache-dir /src boto3 && rm -rf /src

ENV RAY_USAGE_STATS_ENABLED=0 NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /root
CMD ["reelcap", "--help"]
