"""The measurements that repeat published experiments."""
