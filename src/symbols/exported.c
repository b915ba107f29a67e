#include "symbols/exported.h"

#include "base/memory.h"

#include <fcntl.h>
#include <gelf.h>
#include <string.h>

/* The address that the linker gave to the start of the file. */
static uint64_t linked_address(Elf *elf)
{
    GElf_Phdr header;
    for (int i = 0; gelf_getphdr(elf, i, &header); i++)
        if (header.p_type == PT_LOAD)
            return header.p_vaddr - header.p_offset;
    return 0;
}

static void search_table(Elf *elf, Elf_Scn *section, size_t names_section, uint64_t bias,
                         struct rs_wanted_symbol *symbols, size_t count)
{
    Elf_Data *data = elf_getdata(section, NULL);
    GElf_Sym symbol;
    for (int i = 0; data && gelf_getsym(data, i, &symbol); i++) {
        const char *name = elf_strptr(elf, names_section, symbol.st_name);
        for (size_t j = 0; name && symbol.st_shndx != SHN_UNDEF && j < count; j++)
            if (!symbols[j].address && strcmp(name, symbols[j].name) == 0)
                symbols[j].address = symbol.st_value + bias;
    }
}

void rs_find_exported(const char *path, uint64_t load_address, struct rs_wanted_symbol *symbols,
                      size_t count)
{
    elf_version(EV_CURRENT);
    RS_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    Elf *elf = fd < 0 ? NULL : elf_begin(fd, ELF_C_READ, NULL);
    if (!elf)
        return;
    uint64_t bias = load_address - linked_address(elf);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, &header) && header.sh_type == SHT_DYNSYM)
            search_table(elf, section, header.sh_link, bias, symbols, count);
    elf_end(elf);
}
