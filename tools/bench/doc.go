// Package bench times whole commands against a real Consul, beside their baselines. Run it with make bench.
// Memory, CPU and connections are read from /proc, so those figures need Linux.
package bench
