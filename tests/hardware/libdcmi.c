/* A stand-in for libdcmi.so, with the layouts and habits of the real one. -DV2 gives the 950's API.
 *
 * The file named by DCMI_STANDIN is read anew on each call. Each line is `call device word...`,
 * with `*` for any device. The words are the values to give, `error CODE`, `hang` or `crash`.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BAD_PARAMETER = -8001, INTERNAL = -8005, BAD_ID = -8007, UNSUPPORTED = -8255 };

struct chip_info { char type[32], name[32], version[32]; unsigned cores;
#ifdef V2
  char npu_name[32];
#endif
};
struct pcie_info { unsigned ids[4]; int domain; unsigned bus, device, function; char reserved[32]; };
struct hbm_info { uint64_t size; unsigned frequency; uint64_t used; int temperature; unsigned bandwidth; };
struct ddr_info { uint64_t size, available; unsigned frequency; uint64_t pages[3]; unsigned used; char reserved[60]; };
struct ecc_info { int enabled; unsigned errors[2], lifetime[2], isolated[2], next_isolated[2]; };
struct process { int pid; unsigned long bytes; };
struct label { char product[256], model[256], maker[256], date[256], serial[256]; };
struct hccs64 { uint64_t tx[16], rx[16], crc[16], retry[16], reserved[64]; };
struct hccs32 { unsigned tx[16], rx[16], crc[16], retry[16], reserved[64]; };
struct sio { unsigned short tx, rx; char reserved[8]; };
struct hccs_rate { int ms; double tx, rx, lanes[2][16]; };
struct pcie_rate { int ms; unsigned tx[3][3], latency[3], rx[3][3]; };
struct packets { uint64_t counts[48]; long seconds, microseconds; char reserved[64]; };
static_assert(sizeof(struct hbm_info) == 32 && sizeof(struct ddr_info) == 112, "memory");
static_assert(sizeof(struct hccs_rate) == 280 && sizeof(struct pcie_rate) == 88, "rates");
static_assert(sizeof(struct packets) == 464 && sizeof(struct pcie_info) == 64, "links");

static int ready, count;
static int64_t v[160];

/* Fills `v` and `count` from the script, or else from `usual`. */
static int script(const char *call, int device, const char *usual) {
  static char line[4096], words[4096];
  if (!ready && strcmp(call, "init")) return INTERNAL;
  if (device < 0) return BAD_ID;
  strcpy(words, usual);
  const char *path = getenv("DCMI_STANDIN");
  FILE *file = path ? fopen(path, "r") : nullptr;
  while (file && fgets(line, sizeof line, file)) {
    char name[64], which[16];
    int used;
    if (sscanf(line, "%63s %15s %n", name, which, &used) == 2 &&
        (!strcmp(name, call) || (*name == '*' && strcmp(call, "init") && strcmp(call, "list"))) &&
        (*which == '*' || atoi(which) == device))
      strcpy(words, line + used);
  }
  if (file) fclose(file);
  if (!strncmp(words, "error", 5)) return atoi(words + 5);
  if (!strncmp(words, "crash", 5)) raise(SIGSEGV);
  while (!strncmp(words, "hang", 4)) pause();
  memset(v, 0, sizeof v);
  count = 0;
  for (char *word = strtok(words, " \n"); word; word = strtok(nullptr, " \n"))
    v[count++] = (int64_t)strtoull(word, nullptr, 0);
  return 0;
}
#define ANSWER(call, device, usual) \
  do { int code = script(call, device, usual); if (code) return code; } while (0)

#ifdef V2
#define NAME(first, second) dcmiv2_##second
#define DEVICE int id
#define ID id
int dcmi_init() { return UNSUPPORTED; }
int dcmiv2_get_device_list(int *list, int *number, int capacity) {
  ANSWER("list", 0, "2 1");
  for (*number = 0; *number < v[0] && *number < capacity; ++*number) list[*number] = *number;
  return 0;
}
#else
#define NAME(first, second) dcmi_##first
#define DEVICE int card, int chip
#define ID logical(card, chip)
/* `list` gives the number of cards, and of chips on each. Card ids are sparse, as on a 310P. */
static int chips = 1;
static int logical(int card, int chip) { return card % 96 || chip >= chips ? -1 : card / 96 * chips + chip; }
int dcmi_get_card_list(int *number, int *list, int capacity) {
  ANSWER("list", 0, "2 1");
  chips = v[1];
  for (*number = 0; *number < v[0] && *number < capacity; ++*number) list[*number] = *number * 96;
  return 0;
}
int dcmi_get_device_id_in_card(int card, int *number, int *mcu, int *cpu) {
  *number = *mcu = chips, *cpu = -1;
  return card % 96 ? BAD_ID : 0;
}
int dcmi_get_device_logic_id(int *id, DEVICE) { return (*id = ID) < 0 ? BAD_ID : 0; }
int dcmi_get_device_memory_info_v3(DEVICE, struct ddr_info *out) {
  ANSWER("ddr", ID, "0 0");
  *out = (struct ddr_info){.size = v[0], .available = v[1]};
  return 0;
}
int dcmi_get_hccs_link_bandwidth_info(DEVICE, struct hccs_rate *both) {
  if (both->ms < 1 || both->ms > 1000) return BAD_PARAMETER;
  ANSWER("hccs_rate", ID, "12 13");
  both->tx = v[0], both->rx = v[1];
  return 0;
}
#endif
#define SAME(name) NAME(name, name)

int SAME(init)() {
  puts("dcmi: chatter on standard output"), fflush(stdout);
  ANSWER("init", 0, "");
  return ready = 1, 0;
}
int NAME(get_device_phyid_from_logicid, get_chip_phy_id_by_dev_id)(unsigned id, unsigned *out) {
  return *out = id + 4, 0;
}
int SAME(get_driver_version)(char *out, unsigned size) { return snprintf(out, size, "25.2.0"), 0; }
int SAME(get_device_chip_info)(DEVICE, struct chip_info *out) {
  ANSWER("model", ID, "");
  *out = (struct chip_info){.type = "Ascend", .name = "910B3", .version = "V1", .cores = 20};
  return 0;
}
int NAME(get_device_pcie_info_v2, get_device_pcie_info)(DEVICE, struct pcie_info *out) {
  ANSWER("pci", ID, "");
  *out = (struct pcie_info){.bus = 0xc1 + ID};
  return 0;
}
int NAME(get_device_die_v2, get_device_die_id)(DEVICE, int type, unsigned out[5]) {
  ANSWER("die", ID, "1 2 3 4 0xAB");
  for (int i = 0; i < 5; i++) out[i] = v[i];
  return type == 1 ? 0 : UNSUPPORTED;
}
int SAME(get_device_elabel_info)(DEVICE, struct label *out) {
  ANSWER("serial", ID, "");
  *out = (struct label){.maker = "Huawei", .serial = "SN123"};
  return 0;
}

#define SCALAR(name, call, usual) \
  int SAME(name)(DEVICE, unsigned *out) { ANSWER(call, ID, usual); return *out = v[0], 0; }
SCALAR(get_device_health, "health", "0")
SCALAR(get_device_temperature, "temperature", "47")
SCALAR(get_device_power_info, "power", "1397")
SCALAR(get_device_voltage, "voltage", "83")
SCALAR(get_device_network_health, "network", "0")

int SAME(get_device_utilization_rate)(DEVICE, int type, unsigned *out) {
  ANSWER("load", ID, "25");
  if (type != 2 && type != 3 && type != 12 && type != 13) return UNSUPPORTED;
  return *out = type == 2 ? v[0] : type, 0;
}
int SAME(get_device_frequency)(DEVICE, int type, unsigned *out) {
  ANSWER("clock", ID, "800 1800");
  if (type != 7 && type != 9) return UNSUPPORTED;
  return *out = v[type == 9], 0;
}
int SAME(get_device_hbm_info)(DEVICE, struct hbm_info *out) {
  ANSWER("hbm", ID, "65536 1600 16384 41 9");
  *out = (struct hbm_info){v[0], v[1], v[2], v[3], v[4]};
  return 0;
}
int SAME(get_device_ecc_info)(DEVICE, int type, struct ecc_info *out) {
  if (type != 2) return UNSUPPORTED;
  ANSWER("ecc", ID, "7 0");
  *out = (struct ecc_info){1, {v[0], v[1]}, {100 + v[0], 2 + v[1]}, {0, 1}, {0, 0}};
  return 0;
}
int NAME(get_device_errorcode_v2, get_device_error_code_list)(DEVICE, int *number, unsigned *list, unsigned capacity) {
  ANSWER("faults", ID, "");
  for (*number = 0; *number < count && *number < (int)capacity; ++*number) list[*number] = v[*number];
  return 0;
}
int NAME(get_device_errorcode_string, get_device_error_info)(DEVICE, unsigned code, char *out, int size) {
  if (ID < 0 || code != 0x80E01801) return BAD_PARAMETER;
  return snprintf(out, size, "node type=HBM, multiple bit ECC error"), 0;
}
/* Like the real call, it takes no capacity and writes all 64 entries. */
int NAME(get_device_resource_info, get_device_proc_mem_info)(DEVICE, struct process *out, int *number) {
  ANSWER("processes", ID, "");
  for (int i = 0; i < 64; i++) out[i] = (struct process){v[2 * i], v[2 * i + 1]};
  return *number = count / 2, 0;
}
int SAME(get_device_info)(DEVICE, int command, unsigned sub, void *out, unsigned *size) {
  if (command == 16 && sub == 5 && *size == sizeof(struct hccs64)) {
    ANSWER("hccs", ID, "5000000000 2000 3 4");
    *(struct hccs64 *)out = (struct hccs64){{0, v[0]}, {0, v[1]}, {0, v[2]}, {0, v[3]}, {0}};
  } else if (command == 16 && sub == 3 && *size == sizeof(struct hccs32)) {
    ANSWER("hccs32", ID, "1000 2000 3 4");
    *(struct hccs32 *)out = (struct hccs32){{0, v[0]}, {0, v[1]}, {0, v[2]}, {0, v[3]}, {0}};
  } else if (command == 56 && sub == 0 && *size == sizeof(struct sio)) {
    ANSWER("sio", ID, "error -8255");
    *(struct sio *)out = (struct sio){v[0], v[1], {0}};
  } else {
    return BAD_PARAMETER;
  }
  return 0;
}
/* Each counter is its place in the struct, times the value given. */
int SAME(get_netdev_pkt_stats_info)(DEVICE, int port, struct packets *out) {
  ANSWER("roce", ID, "0");
  memset(out, 0, sizeof *out);
  for (int i = 0; i < 48; i++) out->counts[i] = i * v[0];
  return port ? BAD_PARAMETER : 0;
}
int SAME(get_rdma_bandwidth_info)(DEVICE, int port, unsigned ms, unsigned out[2]) {
  if (port || ms < 100 || ms > 10000) return BAD_PARAMETER;
  ANSWER("roce_rate", ID, "300 400");
  return out[0] = v[0], out[1] = v[1], 0;
}
int SAME(get_pcie_link_bandwidth_info)(DEVICE, struct pcie_rate *both) {
  if (both->ms < 1 || both->ms > 2000) return BAD_PARAMETER;
  ANSWER("pcie_rate", ID, "");
  for (int i = 0; i < 3; i++) both->tx[i][2] = 1 + i, both->rx[i][2] = 4 + i;
  return 0;
}
