package metrics

import (
	"encoding/json"
	"net/http"
	"net/http/pprof"
	"os"
	"runtime"
	"syscall"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

func (m *Metrics) trackProcess() {
	m.label("etcd_server_version", "The binary's version, as a label.", "server_version", func() string { return m.options.ServerVersion })
	m.label("etcd_server_go_version", "The Go version that built the binary, as a label.", "server_go_version", runtime.Version)
	if m.options.SharesProcess {
		return
	}
	m.registry.MustRegister(
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "os_fd_used", Help: "Open file descriptors."}, openFiles),
		prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "os_fd_limit", Help: "The limit on file descriptors."}, func() float64 {
			var files syscall.Rlimit
			_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) // It fails only for an unknown resource.
			return float64(files.Cur)
		}),
	)
}

// openFiles is zero if they cannot be counted.
func openFiles() float64 {
	open, _ := os.ReadDir("/dev/fd")
	return float64(len(open))
}

// RegisterProfiles adds Go's profiles to mux, under /debug/pprof/. It leaves out
// the command line, which may hold secrets.
func RegisterProfiles(mux *http.ServeMux) {
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
}

// RegisterVariables adds /debug/vars to mux, likewise without the command line.
func RegisterVariables(mux *http.ServeMux) {
	mux.HandleFunc("GET /debug/vars", func(w http.ResponseWriter, _ *http.Request) {
		var variables struct {
			Memory runtime.MemStats `json:"memstats"`
		}
		runtime.ReadMemStats(&variables.Memory)
		w.Header().Set("Content-Type", "application/json; charset=utf-8")
		_ = json.NewEncoder(w).Encode(&variables) // the client has gone
	})
}
