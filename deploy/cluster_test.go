package deploy_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"consul-auditor/internal/testkit/testenv"
)

const kubeconfig = `{
  "apiVersion": "v1", "kind": "Config", "current-context": "test",
  "clusters": [{"name": "test", "cluster": {"server": "https://%s", "certificate-authority": "apiserver.crt"}}],
  "users": [{"name": "test", "user": {"token": %q}}],
  "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]
}`

// cluster is a real kube-apiserver and etcd on loopback. It has no controllers and no nodes.
type cluster struct {
	kubectlPath, dir, namespace string
}

func startCluster(t *testing.T) cluster {
	t.Helper()
	c := cluster{kubectlPath: testenv.Tool(t, "kubectl"), dir: t.TempDir(), namespace: "default"}
	etcd, apiserver := testenv.Tool(t, "etcd"), testenv.Tool(t, "kube-apiserver")
	storage, peer := "http://"+freeAddress(t), "http://"+freeAddress(t)
	background(t, exec.Command(etcd, "--data-dir", filepath.Join(c.dir, "etcd"), "--unsafe-no-fsync",
		"--listen-client-urls", storage, "--advertise-client-urls", storage,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer))

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	check(t, err)
	address, token := freeAddress(t), rand.Text()
	write(t, filepath.Join(c.dir, "accounts.key"), string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})), 0o600)
	write(t, filepath.Join(c.dir, "tokens.csv"), token+",test,test,system:masters\n", 0o600)
	write(t, filepath.Join(c.dir, "kubeconfig"), fmt.Sprintf(kubeconfig, address, token), 0o600)
	host, port, err := net.SplitHostPort(address)
	check(t, err)
	server := exec.Command(apiserver, "--etcd-servers", storage, "--cert-dir", ".", "--token-auth-file", "tokens.csv",
		"--bind-address", host, "--advertise-address", host, "--secure-port", port, "--endpoint-reconciler-type", "none",
		"--authorization-mode", "RBAC", "--service-cluster-ip-range", "10.0.0.0/24", "--service-account-issuer", "https://"+address,
		"--service-account-key-file", "accounts.key", "--service-account-signing-key-file", "accounts.key")
	server.Dir = c.dir
	background(t, server)
	testenv.Succeeds(t, func() error { return c.kubectl("get", "--raw", "/readyz").Run() })
	return c
}

func (c cluster) env() []string {
	return []string{"KUBECONFIG=" + filepath.Join(c.dir, "kubeconfig"), "HOME=" + c.dir, "PATH=" + os.Getenv("PATH")}
}

func (c cluster) kubectl(args ...string) *exec.Cmd {
	cmd := exec.Command(c.kubectlPath, append([]string{"--namespace", c.namespace}, args...)...)
	cmd.Env = c.env()
	return cmd
}

// restricted makes a namespace at the restricted Pod Security level.
func (c cluster) restricted(t *testing.T, namespace string) cluster {
	t.Helper()
	c.namespace = namespace
	run(t, c.kubectl("create", "namespace", namespace))
	run(t, c.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted"))
	run(t, c.kubectl("create", "serviceaccount", "default"))
	return c
}

// apply gives the pod templates that the server holds afterwards. A Pod Security warning fails it.
func (c cluster) apply(t *testing.T, kustomization string) (templates []json.RawMessage) {
	t.Helper()
	type workload struct{ Template json.RawMessage }
	var applied struct {
		Items []struct {
			Spec struct {
				workload
				JobTemplate struct{ Spec workload }
			}
		}
	}
	decode(t, run(t, c.kubectl("apply", "--server-side", "--warnings-as-errors", "-k", kustomization, "-o", "json")), &applied)
	for _, item := range applied.Items {
		for _, w := range []workload{item.Spec.workload, item.Spec.JobTemplate.Spec} {
			if w.Template != nil {
				templates = append(templates, w.Template)
			}
		}
	}
	return templates
}

// createPod makes a pod from a template, as its controller would, with a strategic merge patch laid over it.
func (c cluster) createPod(t *testing.T, template json.RawMessage, name, specPatch string) *exec.Cmd {
	t.Helper()
	patch := c.kubectl("patch", "--local", "-f", "-", "-o", "json", "-p", fmt.Sprintf(`{"metadata": {"name": %q}, "spec": %s}`, name, specPatch))
	patch.Stdin = strings.NewReader(`{"apiVersion": "v1", "kind": "Pod", ` + string(template[1:]))
	create := c.kubectl("create", "-f", "-", "-o", "json")
	create.Stdin = strings.NewReader(run(t, patch))
	return create
}

func decode[T any](t *testing.T, text string, into *T) {
	t.Helper()
	check(t, json.Unmarshal([]byte(text), into))
}
