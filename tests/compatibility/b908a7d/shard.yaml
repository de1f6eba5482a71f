shard: eu
