-- Forward the images that dermnode can analyse, except its own results.
function OnStoredInstance(instance, tags, metadata, origin)
  local function get_tag(keyword)  -- some converters leave quotes around a value
    return (string.gsub(tags[keyword] or "", '"', ""))
  end
  if get_tag("ManufacturerModelName") == "dermnode-result" then return end

  local class, modality = get_tag("SOPClassUID"), get_tag("Modality")
  -- Secondary Capture (.7) and visible light (.77) classes, which include confocal and dermoscopy
  local is_image = string.find(class, "1.2.840.10008.5.1.4.1.1.7", 1, true) == 1
  local is_photograph = class == "1.2.840.10008.5.1.4.1.1.77.1.4"  -- VL Photographic
  local region = (tags["AnatomicRegionSequence"] or {})[1] or {}
  local site = string.upper(get_tag("BodyPartExamined") .. " " .. (region["CodeMeaning"] or ""))
  if is_photograph and string.find(site, "SKIN") then
    SendToModality(instance, "dermoscopy")
  elseif is_image or modality == "CFM" or modality == "DMS" then
    SendToModality(instance, "dermnode")
  end
end
