package scenarios

import (
	"github.com/onsi/ginkgo/v2"
)

// dropInSpecs cover what an operator of etcd relies on besides changes of version.
func (s *suite) dropInSpecs() {
	ginkgo.Describe("backups:", s.backupSpecs)
	ginkgo.Describe("undo:", s.undoSpecs)
	ginkgo.Describe("continuous backup:", s.continuousSpecs)
	ginkgo.Describe("histories:", s.historySpecs)
	ginkgo.Describe("data directory:", s.directorySpecs)
	ginkgo.Describe("capacity:", s.capacitySpecs)
	ginkgo.Describe("rebuilt state:", s.rebuiltStateSpecs)
	ginkgo.Describe("watches:", s.watchPathSpecs)
	ginkgo.Describe("auth:", s.accessSpecs)
	ginkgo.Describe("TLS:", s.certificateSpecs)
	ginkgo.Describe("maintenance:", s.maintenanceSpecs)
	ginkgo.Describe("limits:", s.limitSpecs)
	ginkgo.Describe("operations:", s.operationSpecs)
	ginkgo.Describe("configuration:", s.configurationSpecs)
	ginkgo.Describe("addresses:", s.addressSpecs)
	ginkgo.Describe("answers:", s.answerSpecs)
	ginkgo.Describe("log on its own disk:", s.walDirSpecs)
	ginkgo.Describe("telemetry:", s.telemetrySpecs)
	ginkgo.Describe("source of a move:", s.sourceSpecs)
	ginkgo.Describe("move:", s.moveSpecs)
	ginkgo.Describe("in place:", s.inPlaceSpecs)
}
